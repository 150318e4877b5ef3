//! Replies that are lost or late, and connections that go silent.

use crate::prelude::*;

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_is_retried_and_one_release_frees_it() {
    let scene = Scene::warm().await;
    scene.proxy.lose_reply_to(STORED);
    let before = scene.proxy.script_calls();
    let request = scene.client.lock("key").wait(PATIENCE / 3);
    let guard = request.acquire().await.unwrap();
    assert!(scene.proxy.script_calls() >= before + 2);
    scene.rival.lock("key").assert_busy().await;
    guard.release().await.unwrap();
    assert!(!scene.server.exists(STORED));
}

#[tokio::test]
async fn an_acquire_that_fails_after_it_was_applied_leaves_no_key() {
    let scene = Scene::warm().await;
    scene.proxy.drop_replies();
    let applied = eventually("it is applied", async || scene.server.exists(STORED));
    let (outcome, ()) = tokio::join!(scene.client.lock("key").attempt(), applied);
    assert_fails!(outcome, LockError::Unavailable { .. });
    scene.proxy.heal();
    await_free(&scene.rival, "key").await;
}

#[tokio::test]
async fn a_release_whose_reply_is_lost_is_not_taken_for_a_lost_lock() {
    let scene = Scene::warm().await;
    // Plain commands release the first, and a script the second.
    for request in [scene.client.lock("key"), scene.client.lock("key").write()] {
        let guard = request.granted().await;
        scene.proxy.lose_reply_to(STORED);
        guard.release().await.unwrap();
        await_free(&scene.rival, "key").await;
    }
}

#[tokio::test]
async fn a_plain_release_is_repeated_as_a_script_which_also_sees_to_waiters() {
    let scene = Scene::warm().await;
    let guard = scene.client.lock("key").granted().await;
    let (removals, scripts) = (scene.proxy.count("HDEL"), scene.proxy.script_calls());
    scene.proxy.lose_reply_to(STORED);
    guard.release().await.unwrap();
    scene.client.shutdown(Duration::ZERO).await;
    assert!(scene.proxy.count("HDEL") <= removals + 1);
    assert!(scene.proxy.script_calls() > scripts);
}

#[tokio::test]
async fn a_holder_on_a_silent_connection_is_stopped_before_a_rival_enters() {
    #[distributed_lock(key = "key", lease = auto(LEASE), client = scene.client)]
    async fn work(scene: &Scene, last_step: &mut Option<Instant>) -> Result<(), LockError> {
        scene.proxy.go_silent();
        loop {
            *last_step = Some(Instant::now());
            sleep(ms(1)).await;
        }
    }

    let scene = Scene::warm().await;
    let mut last_step = None;
    let enter = async {
        eventually("it is held", async || scene.server.exists(STORED)).await;
        let _guard = scene.rival.lock("key").granted().await;
        Instant::now()
    };
    let (outcome, entered) = tokio::join!(work(&scene, &mut last_step), enter);
    assert_fails!(
        outcome,
        LockError::Lost {
            completed: false,
            ..
        }
    );
    assert!(last_step.unwrap() < entered);
}

#[tokio::test]
async fn a_holder_whose_connection_is_forgotten_renews_over_a_new_one() {
    let scene = Scene::warm().await;
    let lease = LEASE * 2;
    let guard = scene.client.lock("key").lease(Lease::Renewed(lease));
    let guard = guard.granted().await;
    sleep(lease * 2 / 5).await;
    scene.proxy.silence_open_connections();
    sleep(lease * 11 / 10).await;
    assert!(!guard.is_lost());
    scene.rival.lock("key").assert_busy().await;
}

#[tokio::test]
async fn renewal_survives_a_short_failure_and_works_again_after_a_real_loss() {
    let scene = Scene::warm().await;
    let lease = LEASE * 3 / 2;
    let request = || scene.client.lock("key").lease(Lease::Renewed(lease));
    let guard = request().granted().await;
    sleep(lease / 5).await;
    scene.proxy.refuse();
    sleep(lease / 3).await;
    scene.proxy.heal();
    sleep(lease * 2 / 3).await;
    assert!(!guard.is_lost());

    scene.proxy.refuse();
    guard.lost().await;
    drop(guard);
    scene.proxy.heal();
    let guard = request().granted().await;
    sleep(lease * 6 / 5).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_lease_starts_no_body() {
    #[distributed_lock(key = "key", wait = 0, lease = 100ms, client = client)]
    async fn call(client: &Client) -> Result<(), LockError> {
        panic!("the body started")
    }

    let scene = Scene::warm().await;
    scene.proxy.delay_replies(ms(150));
    assert_fails!(call(&scene.client).await, LockError::Unavailable { .. });
}

#[tokio::test]
async fn a_caller_that_waited_five_leases_gets_a_whole_one() {
    let scene = Scene::warm().await;
    let lease = ms(400);
    let guard = scene.rival.lock("key").granted().await;
    let request = scene.client.lock("key").lease(Lease::Fixed(lease));
    let waiter = tokio::spawn(request.granted());
    sleep(lease * 5).await;
    let released = Instant::now();
    guard.release().await.unwrap();
    let next = waiter.await.unwrap();
    assert!(next.remaining() + released.elapsed() > lease * 19 / 20);
}

#[tokio::test]
async fn a_late_renewal_and_a_late_release_leave_the_next_holder_alone() {
    let scene = Scene::warm().await;
    let guard = scene.client.lock("key").lease(RENEWED).granted().await;
    // Past the first renewal, so that the next one finds its connection open and its script loaded.
    sleep(LEASE / 2).await;
    scene.proxy.hold_requests();
    let next = scene.rival.lock("key").granted().await;
    let fields = || scene.server.query::<Vec<String>>(("HGETALL", STORED));
    let before = fields();
    assert_fails!(guard.release().await, LockError::Lost { .. });

    scene.proxy.heal();
    scene.client.shutdown(Duration::ZERO).await;
    assert_eq!(fields(), before);
    assert!(scene.ttl() > LEASE * 10);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_body_that_succeeded_keeps_its_value_when_the_server_is_cut_off() {
    #[distributed_lock(key = "key", client = scene.client)]
    async fn succeed_then(scene: &Scene, fault: fn(&Proxy)) -> Result<Instant, LockError> {
        fault(&scene.proxy);
        Ok(Instant::now())
    }

    for fault in [Proxy::refuse, Proxy::go_silent] {
        let scene = Scene::warm().await;
        let ended = succeed_then(&scene, fault).await.unwrap();
        assert!(ended.elapsed() < TIMEOUT + SLACK);
        scene.proxy.heal();
        await_free(&scene.rival, "key").await;
    }
}

#[tokio::test]
async fn a_completion_that_is_sent_again_does_not_bring_back_a_cleared_marker() {
    let scene = Scene::warm().await;
    let job = |client: &Client| client.lock("key").done_for(PATIENCE * 10);
    let guard = job(&scene.client).granted().await;
    scene.proxy.drop_replies();
    guard.complete().await.unwrap();
    assert_eq!(scene.rival.clear_done("key").await, Ok(true));

    scene.proxy.heal();
    scene.proxy.cut();
    // This waits until the server has answered the release.
    scene.client.shutdown(PATIENCE).await;
    job(&scene.rival).assert_free().await;
}

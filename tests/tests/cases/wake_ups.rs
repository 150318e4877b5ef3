//! A waiter enters promptly, whatever happens to its wake-up.

use std::sync::mpsc;

use crate::prelude::*;

async fn assert_enters_promptly(client: &Client, let_go: impl AsyncFnOnce()) {
    let waiter = spawn_waiter(client, client.lock("key").granted()).await;
    let_go().await;
    let entered = timeout(SLACK, waiter).await.expect("it enters promptly");
    entered.unwrap().release().await.unwrap();
}

async fn assert_hands_over(holder: &Client, waiter: &Client) {
    let guard = holder.lock("key").granted().await;
    assert_enters_promptly(waiter, async || guard.release().await.unwrap()).await;
}

#[tokio::test]
async fn a_release_just_before_the_subscription_is_not_missed() {
    let scene = Scene::cold();
    let guard = parking_lot::Mutex::new(Some(scene.rival.lock("key").granted().await));
    let (released, was_released) = mpsc::channel();
    scene.proxy.rewrite(move |request| {
        if request[0].ends_with(b"SUBSCRIBE")
            && let Some(guard) = guard.lock().take()
        {
            guard.release_blocking().unwrap();
            released.send(Instant::now()).unwrap();
        }
    });
    drop(scene.client.lock("key").granted().await);
    assert!(was_released.try_recv().unwrap().elapsed() < SLACK);
}

#[tokio::test]
async fn a_subscriber_whose_connection_is_killed_enters_and_subscribes_again() {
    let scene = Scene::warm().await;
    let subscribed = async || {
        let channels: Vec<Vec<u8>> = scene.server.query(("PUBSUB", "CHANNELS"));
        !channels.is_empty()
    };
    let guard = scene.rival.lock("key").granted().await;
    assert_enters_promptly(&scene.client, async || {
        eventually("it subscribes", subscribed).await;
        let killed: usize = scene.server.query(("CLIENT", "KILL", "TYPE", "pubsub"));
        assert!(killed > 0);
        guard.release().await.unwrap();
    })
    .await;
    assert_hands_over(&scene.rival, &scene.client).await;
    eventually("it subscribes again", subscribed).await;
}

#[tokio::test]
async fn a_key_that_expires_silently_is_noticed() {
    let scene = Scene::warm().await;
    let _guard = scene.rival.lock("key").granted().await;
    let expire = async || scene.server.run(("PEXPIRE", STORED, 1));
    assert_enters_promptly(&scene.client, expire).await;
}

#[tokio::test]
async fn a_user_limited_to_the_prefix_and_without_channels_can_lock() {
    let server = Server::start();
    let rules = ["on", ">secret", "~lock:*", "resetchannels", "+@all"];
    server.run(("ACL", "SETUSER", "app", &rules, "-@dangerous"));
    let open = || Client::open(format!("redis://app:secret@{}", server.addr())).unwrap();
    let (a, b) = (open(), open());
    assert_hands_over(&a, &b).await;
    assert_hands_over(&b, &a).await;

    let key = || a.lock("key").lease(RENEWED);
    for request in [
        key().read(),
        key().write(),
        key().max_holders(2),
        key().fair(),
    ] {
        let guard = request.granted().await;
        assert_enters_promptly(&b, async || guard.release().await.unwrap()).await;
    }
    let guard = key().done_for(PATIENCE).granted().await;
    sleep(LEASE + ms(100)).await;
    guard.complete().await.unwrap();
    let again = b.lock("key").done_for(PATIENCE).attempt().await;
    assert_fails!(again, LockError::Done { .. });
}

#[tokio::test]
async fn locks_work_behind_a_proxy_that_refuses_or_swallows_pub_sub() {
    for fault in [Proxy::refuse_subscribe, Proxy::swallow_messages] {
        let scene = Scene::cold();
        fault(&scene.proxy);
        for _ in 0..3 {
            assert_hands_over(&scene.rival, &scene.client).await;
            assert_hands_over(&scene.client, &scene.rival).await;
        }
        assert!(scene.proxy.count("SUBSCRIBE") > 0);
    }
}

//! Waiting is prompt, bounded and fair.

use lock_tests::Proxy;

use crate::prelude::*;

#[test]
fn a_wait_lasts_as_long_as_it_was_asked_to() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let _guard = holder.lock("key").granted().await;
        let wait_for = async |client: &Client, wait| {
            let start = Instant::now();
            let outcome = client.lock("key").wait(wait).acquire().await;
            assert_fails!(outcome, LockError::Busy { .. });
            assert!((wait..wait + SLACK).contains(&start.elapsed()));
        };
        // The short wait stands behind the long one, and must not share its fate.
        tokio::join!(
            wait_for(&rival, ms(100) + SLACK),
            wait_for(&rival, ms(100)),
            wait_for(&holder, ms(100)),
        );
    });
}

#[test]
fn a_release_wakes_a_waiter() {
    on(Stores::All, async |store| {
        let clients: [Client; 2] = store.clients();
        let mut guard = clients[1].lock("key").granted().await;
        let mut delays = Vec::new();
        for client in clients.iter().cycle().take(11) {
            let waiter = spawn_waiter(client, client.lock("key").granted()).await;
            let start = Instant::now();
            guard.release().await.unwrap();
            guard = waiter.await.unwrap();
            delays.push(start.elapsed());
        }
        delays.sort();
        assert!(delays[delays.len() / 2] < ms(100), "{delays:?}");
    });
}

#[test]
fn a_waiter_enters_when_a_lease_runs_out() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let guard = holder.lock("key").lease(Lease::Fixed(ms(300)));
        let _guard = guard.granted().await;
        let start = Instant::now();
        drop(rival.lock("key").wait_forever().acquire().await.unwrap());
        assert!(start.elapsed() < ms(300) + SLACK);
    });
}

#[test]
fn a_process_that_keeps_a_key_hot_starves_nobody() {
    on(Stores::All, async |store| {
        let [busy, quiet] = store.clients();
        let done = AtomicBool::new(false);
        let hog = async |_| {
            while !done.load(SeqCst) {
                let guard = busy.lock("key").granted().await;
                sleep(ms(1)).await;
                guard.release().await.unwrap();
            }
        };
        let visit = async {
            for client in [&quiet, &busy].repeat(5) {
                sleep(ms(10)).await;
                let guard = client.lock("key").wait(SLACK * 2).acquire().await;
                guard.unwrap().release().await.unwrap();
            }
            done.store(true, SeqCst);
        };
        tokio::join!(join_all((0..8).map(hog)), visit);
    });
}

#[test]
fn a_waiter_that_gave_up_holds_up_nobody() {
    on(Stores::All, async |store| {
        let [holder, quitter, later] = store.clients();
        let guard = holder.lock("key").granted().await;
        let timed_out = quitter.lock("key").wait(ms(50)).acquire().await;
        assert_fails!(timed_out, LockError::Busy { .. });
        quitter.lock("key").assert_busy().await;
        guard.release().await.unwrap();
        later.lock("key").assert_free().await;
    });
}

#[test]
fn waiters_poll_where_messages_do_not_arrive() {
    on(Stores::Redis, async |store| {
        let holder = store.client();
        for fault in [Proxy::refuse_subscribe, Proxy::swallow_messages] {
            let remote = store.remote().await;
            remote.network().each(fault);
            remote.network().each(Proxy::cut);
            let client = &remote.client;
            drop(client.lock("warm-up").granted().await);
            let guard = holder.lock("key").granted().await;
            let waiter = spawn_waiter(client, client.lock("key").granted()).await;
            guard.release().await.unwrap();
            let next = timeout(SLACK, waiter).await.unwrap().unwrap();
            next.release().await.unwrap();
        }
    });
}

#[test]
fn a_thousand_waiters_ask_the_server_no_more_than_one_does() {
    on(Stores::RedisWithOneAuthority, async |store| {
        let _guard = store.client().lock("key").granted().await;
        let remote = store.remote().await;
        let client = &remote.client;
        for _ in 0..1000 {
            tokio::spawn(client.lock("key").wait_forever().acquire());
        }
        spawn_waiter(client, client.lock("key").granted()).await;
        // The first second may have quick polls, until the client has subscribed.
        eventually("a second has at most ten attempts", async || {
            let before = remote.network().script_calls();
            sleep(Duration::from_secs(1)).await;
            remote.network().script_calls() - before <= 10
        })
        .await;
    });
}

//! `lock_all`: all of the keys or none.

use crate::prelude::*;

/// These fall on all three shards of a cluster, whatever the prefix.
const KEYS: [&str; 3] = ["{a}", "{b}", "{c}"];

#[test]
fn one_guard_holds_every_key_whatever_the_order_and_repeats() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        let listed = [KEYS[2], KEYS[0], KEYS[2], KEYS[1]];
        let guard = client.lock_all(listed).attempt().await.unwrap();
        for key in KEYS {
            rival.lock(key).assert_busy().await;
        }
        guard.release().await.unwrap();
        rival.lock_all(KEYS).assert_free().await;
    });
}

#[test]
fn one_busy_key_leaves_the_others_free() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        for busy in KEYS {
            let guard = rival.lock(busy).granted().await;
            let outcome = client.lock_all(KEYS).wait(ms(50)).acquire().await;
            let error = assert_fails!(outcome, LockError::Busy { .. });
            assert!(error.keys().iter().any(|key| key == busy));
            for key in KEYS.into_iter().filter(|&key| key != busy) {
                await_free(&rival, key).await;
            }
            guard.release().await.unwrap();
        }
    });
}

#[test]
fn a_dropped_request_gives_back_what_it_had_gathered() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        let _last = rival.lock(KEYS[2]).granted().await;
        let gathering = timeout(ms(200), client.lock_all(KEYS).granted()).await;
        assert!(gathering.is_err());
        await_free(&rival, KEYS[0]).await;
        await_free(&rival, KEYS[1]).await;
    });
}

#[test]
fn opposite_orders_never_deadlock_and_one_token_rises_for_every_key() {
    on(Stores::All, async |store| {
        let clients: [Client; 2] = store.clients();
        let last_tokens = Mutex::new([0; 3]);
        let transfer = async |(client, indices): (&Client, &[usize])| {
            for _ in 0..8 {
                let keys = indices.iter().map(|&index| KEYS[index]);
                let guard = client.lock_all(keys).granted().await;
                for &index in indices {
                    let last = std::mem::replace(&mut last_tokens.lock()[index], guard.token());
                    assert!(guard.token() > last);
                }
                sleep(ms(1)).await;
                let tokens = *last_tokens.lock();
                assert!(indices.iter().all(|&i| tokens[i] == guard.token()));
                guard.release().await.unwrap();
            }
        };
        let orders: [&[usize]; 8] = [
            &[0, 1],
            &[1, 0],
            &[1, 2],
            &[2, 0],
            &[2, 1, 0],
            &[0],
            &[0],
            &[2],
        ];
        join_all(clients.iter().cycle().zip(orders).map(transfer)).await;
    });
}

#[test]
fn losing_one_key_loses_all() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        let guard = client.lock_all(KEYS).lease(RENEWED).granted().await;
        force(&rival, KEYS[1]).await;
        let error = assert_fails!(guard.run(pending::<()>()).await, LockError::Lost { .. });
        assert_eq!(error.keys(), KEYS);
        assert_fails!(guard.release().await, LockError::Lost { .. });
        drop(rival.lock_all(KEYS).granted().await);
    });
}

#[test]
fn a_fixed_lease_starts_when_the_last_key_is_taken() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        let last = rival.lock(KEYS[2]).granted().await;
        let request = client.lock_all(KEYS).lease(Lease::Fixed(LEASE));
        let waiter = tokio::spawn(request.granted());
        sleep(LEASE + ms(200)).await;
        let released = Instant::now();
        last.release().await.unwrap();
        let guard = waiter.await.unwrap();
        assert!(guard.remaining() + released.elapsed() > LEASE * 9 / 10);
        drop(rival.lock(KEYS[0]).granted().await);
        assert!(guard.is_lost());
    });
}

#[test]
fn many_keys_can_be_read_together() {
    on(Stores::All, async |store| {
        let [client, rival] = store.clients();
        let _reader = client.lock_all(KEYS).read().granted().await;
        rival.lock_all(KEYS).read().assert_free().await;
        rival.lock(KEYS[1]).write().assert_busy().await;
    });
}

//! The blocking forms, with and without a tokio runtime.

use std::thread;

use lock_tests::eventually_blocking;

use crate::prelude::*;

fn attempt(client: &Client) -> Result<i64, LockError> {
    let guard = client.lock("key").wait(Duration::ZERO).acquire_blocking()?;
    let token = guard.token();
    guard.release_blocking().map(|()| token)
}

#[test]
fn threads_lose_no_update() {
    #[distributed_lock(key = "key", wait = PATIENCE)]
    fn increment(counter: &AtomicUsize) -> Result<(), LockError> {
        let value = counter.load(SeqCst);
        thread::sleep(ms(1));
        counter.store(value + 1, SeqCst);
        Ok(())
    }

    on_blocking(Stores::RealTime, |store| {
        let clients: [Client; 2] = store.clients();
        let counter = AtomicUsize::new(0);
        thread::scope(|scope| {
            for client in clients.iter().cycle().take(6) {
                let work = || (0..10).try_for_each(|_| increment(&counter));
                scope.spawn(move || client.scope_blocking(work).unwrap());
            }
        });
        assert_eq!(counter.into_inner(), 60);
    });
}

#[test]
fn a_nested_call_re_enters_and_a_spawned_thread_does_not() {
    on_blocking(Stores::RealTime, |store| {
        let client = store.client();
        let guard = client.lock("key").acquire_blocking().unwrap();
        let body = || {
            assert_eq!(attempt(&client), Ok(guard.token()));
            let stranger = thread::scope(|scope| scope.spawn(|| attempt(&client)).join());
            assert_fails!(stranger.unwrap(), LockError::Busy { .. });
        };
        guard.run_blocking(body).unwrap();
        assert_fails!(attempt(&client), LockError::Busy { .. });
        guard.release_blocking().unwrap();
        attempt(&client).unwrap();
    });
}

#[test]
fn a_body_that_outlasts_its_lease_runs_to_its_end_and_gets_lost() {
    on_blocking(Stores::RealTime, |store| {
        let request = store.client().lock("key").lease(Lease::Fixed(LEASE));
        let guard = request.acquire_blocking().unwrap();
        let body = || eventually_blocking("the lease runs out", || guard.is_lost());
        assert_fails!(
            guard.run_blocking(body),
            LockError::Lost {
                completed: true,
                reason: LostReason::Expired,
                ..
            }
        );
    });
}

#[test]
fn a_lock_is_renewed_and_dropped_with_no_runtime() {
    on_blocking(Stores::RealTime, |store| {
        let [holder, rival] = store.clients();
        let guard = holder.lock("key").lease(RENEWED).acquire_blocking();
        thread::sleep(LEASE + ms(300));
        assert_fails!(attempt(&rival), LockError::Busy { .. });
        guard.unwrap().release_blocking().unwrap();

        drop(holder.lock("key").acquire_blocking().unwrap());
        drop(
            rival
                .lock("key")
                .wait(SLACK * 2)
                .acquire_blocking()
                .unwrap(),
        );
    });
}

#[test]
fn a_blocking_call_works_inside_an_async_body() {
    on(Stores::RealTime, async |store| {
        let [client, rival] = store.clients();
        attempt(&client).unwrap();
        let guard = client.lock("key").granted().await;
        let nested = guard.run(async { attempt(&client) }).await;
        assert_eq!(nested, Ok(Ok(guard.token())));
        guard.release_blocking().unwrap();
        attempt(&rival).unwrap();

        // This thread's runtime cannot send the release while the thread waits.
        drop(client.lock("key").granted().await);
        attempt(&client).unwrap();
    });
}

#[test]
fn shutdown_blocking_flushes_releases() {
    on_blocking(Stores::RealTime, |store| {
        let [leaving, staying] = store.clients();
        drop(leaving.lock("key").acquire_blocking().unwrap());
        leaving.shutdown_blocking(PATIENCE);
        assert_fails!(attempt(&leaving), LockError::Unavailable { .. });
        if store.is_shared() {
            attempt(&staying).unwrap();
        }
    });
}

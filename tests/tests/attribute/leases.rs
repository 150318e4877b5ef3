//! `wait`, `lease`, `max_hold`, `guard`, `on_lost` and `release`.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use lock_runtime::testing::Server;
use lock_runtime::{LockError, LostReason, distributed_lock};
use lock_tests::{Proxy, assert_fails, eventually};
use tokio::time::{Instant, sleep};

use crate::support::{Locked, SECOND};

/// Runs a call that must fail, and checks when it did, give or take a drift margin.
async fn fails_after(expected: Duration, call: impl Future<Output = Locked>) -> Locked {
    let start = Instant::now();
    let result = call.await;
    let elapsed = start.elapsed();
    assert!(elapsed.abs_diff(expected) <= expected / 20, "{elapsed:?}");
    result
}

#[tokio::test(start_paused = true)]
async fn wait_takes_each_spelling() {
    macro_rules! waits {
        ($client:expr, $expected:expr $(, $($option:tt)+)?) => {{
            #[distributed_lock(key = "a" $(, $($option)+)?)]
            async fn call() -> Locked {
                Ok(())
            }
            let result = fails_after($expected, $client.scope(call())).await;
            assert_fails!(result, LockError::Busy { .. });
        }};
    }
    let server = Server::new();
    let client = server.client();
    server.hold("a");
    waits!(client, 3 * SECOND);
    waits!(client, Duration::ZERO, wait = 0);
    waits!(client, Duration::ZERO, wait = 0s);
    waits!(client, SECOND / 2, wait = 500ms);
    waits!(client, SECOND * 3 / 2, wait = 1.5s);
    waits!(client, 90 * SECOND, wait = 1m30s);
    waits!(client, SECOND, wait = SECOND);
    waits!(client, 2 * SECOND, wait = 2 * SECOND);
    waits!(client, 5 * SECOND, wait = Duration::from_secs(5),);
}

#[tokio::test(start_paused = true)]
async fn wait_forever_outlasts_a_long_hold() {
    #[distributed_lock(key = "a", wait = forever)]
    async fn call() -> Locked<Instant> {
        Ok(Instant::now())
    }
    let server = Server::new();
    server.hold("a");
    let waiter = tokio::spawn(server.client().scope(call()));
    sleep(600 * SECOND).await;
    let freed = Instant::now();
    server.lose("a");
    assert!(waiter.await.unwrap().unwrap() >= freed);
}

#[tokio::test(start_paused = true)]
async fn an_auto_lease_is_renewed_and_has_the_length_given() {
    #[distributed_lock(key = "a", lease = auto, guard = lock)]
    async fn default() -> Locked<Duration> {
        let remaining = lock.remaining();
        sleep(100 * SECOND).await;
        Ok(remaining)
    }
    #[distributed_lock(key = "a", lease = auto(length), guard = lock)]
    async fn chosen(length: Duration) -> Locked<Duration> {
        let remaining = lock.remaining();
        sleep(100 * SECOND).await;
        Ok(remaining)
    }
    let client = Server::new().client();
    let remaining = client.scope(default()).await.unwrap();
    assert!((29 * SECOND..=30 * SECOND).contains(&remaining));
    let remaining = client.scope(chosen(10 * SECOND)).await.unwrap();
    assert!((9 * SECOND..=10 * SECOND).contains(&remaining));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_and_max_hold_each_cancel_the_body() {
    #[distributed_lock(key = "a", lease = 3s)]
    async fn fixed() -> Locked {
        pending().await
    }
    #[distributed_lock(key = "a", lease = auto(10s), max_hold = 1m)]
    async fn capped() -> Locked {
        pending().await
    }
    let client = Server::new().client();
    assert_fails!(
        fails_after(3 * SECOND, client.scope(fixed())).await,
        LockError::Lost {
            completed: false,
            reason: LostReason::Expired,
            ..
        }
    );
    assert_fails!(
        fails_after(60 * SECOND, client.scope(capped())).await,
        LockError::Lost {
            completed: false,
            reason: LostReason::MaxHold,
            ..
        }
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_body_is_not_polled_again() {
    #[distributed_lock(key = "a", on_lost = cancel)]
    async fn call(server: &Server, went_on: &Cell<bool>) -> Locked {
        server.lose("a");
        tokio::task::yield_now().await;
        went_on.set(true);
        Ok(())
    }
    let (server, went_on) = (Server::new(), Cell::new(false));
    let result = server.client().scope(call(&server, &went_on)).await;
    assert_fails!(
        result,
        LockError::Lost {
            completed: false,
            ..
        }
    );
    assert!(!went_on.get());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_could_not_be_stopped_ends_in_lost() {
    #[distributed_lock(key = "a")]
    async fn unyielding(server: &Server) -> Locked {
        server.lose("a");
        Ok(())
    }
    #[distributed_lock(key = "a")]
    fn blocking(server: &Server) -> Locked {
        server.lose("a");
        Ok(())
    }
    let server = Server::new();
    let client = server.client();
    assert_fails!(
        client.scope(unyielding(&server)).await,
        LockError::Lost {
            completed: true,
            ..
        }
    );
    assert_fails!(
        client.scope_blocking(|| blocking(&server)),
        LockError::Lost {
            completed: true,
            ..
        }
    );
}

#[tokio::test(start_paused = true)]
async fn finish_returns_the_value_of_a_body_that_lost_its_lock() {
    #[distributed_lock(key = "a", lease = 1s, on_lost = finish, guard = lock)]
    async fn slow() -> Locked<bool> {
        sleep(5 * SECOND).await;
        Ok(lock.is_lost())
    }
    #[distributed_lock(key = "a", on_lost = finish, guard = lock)]
    fn blocking(server: &Server) -> Locked<bool> {
        server.lose("a");
        Ok(lock.is_lost())
    }
    let server = Server::new();
    let client = server.client();
    assert_eq!(client.scope(slow()).await, Ok(true));
    assert_eq!(client.scope_blocking(|| blocking(&server)), Ok(true));
}

#[tokio::test(start_paused = true)]
async fn each_call_has_a_higher_token_and_a_nested_one_shares_it() {
    #[distributed_lock(key = "a", guard = lock)]
    async fn outer() -> Locked<[i64; 3]> {
        Ok([lock.token(), inner().await?, blocking()?])
    }
    #[distributed_lock(key = "a", guard = lock, wait = 0)]
    async fn inner() -> Locked<i64> {
        Ok(lock.token())
    }
    #[distributed_lock(key = "a", guard = lock, wait = 0)]
    fn blocking() -> Locked<i64> {
        Ok(lock.token())
    }
    let client = Server::new().client();
    let tokens = client.scope(outer()).await.unwrap();
    assert_eq!(tokens, [tokens[0]; 3]);
    assert!(client.scope(inner()).await.unwrap() > tokens[0]);
}

#[tokio::test]
async fn a_confirmed_release_finds_that_the_key_was_taken_away() {
    #[distributed_lock(key = "a", release = confirmed, lease = 1h)]
    async fn cancel(redis: &lock_tests::Server) -> Locked {
        redis.run(&["DEL", "lock:a"]);
        Ok(())
    }
    #[distributed_lock(key = "a", on_lost = finish, lease = 1h)]
    async fn finish(redis: &lock_tests::Server) -> Locked {
        redis.run(&["DEL", "lock:a"]);
        Ok(())
    }
    let redis = lock_tests::Server::start();
    let client = lock_runtime::Client::builder(redis.url()).timeout(lock_tests::PATIENCE);
    let client = client.build().unwrap();
    assert_fails!(
        client.scope(cancel(&redis)).await,
        LockError::Lost {
            completed: true,
            reason: LostReason::TakenAway,
            ..
        }
    );
    assert_eq!(client.scope(finish(&redis)).await, Ok(()));
}

#[tokio::test]
async fn a_background_release_does_not_keep_the_caller() {
    #[distributed_lock(key = "a", release = background, lease = 1h)]
    async fn call(proxy: &Proxy) -> Locked {
        proxy.hold_requests();
        Ok(())
    }
    let redis = lock_tests::Server::start();
    let proxy = Proxy::start(redis.addr());
    // With this timeout, a caller that waited for the release would outlast the test's patience.
    let client = lock_runtime::Client::builder(proxy.url()).timeout(2 * lock_tests::PATIENCE);
    let call = client.build().unwrap().scope(call(&proxy));
    assert_eq!(
        tokio::time::timeout(lock_tests::PATIENCE, call).await,
        Ok(Ok(()))
    );
    assert!(redis.exists("lock:a"));
    proxy.heal();
    eventually("the key goes", async || !redis.exists("lock:a")).await;
}

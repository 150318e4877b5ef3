//! `detach`.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_runtime::testing::Server;
use lock_runtime::{Client, LockError, LostReason, distributed_lock};
use lock_tests::assert_fails;
use tokio::sync::oneshot::{Sender, channel};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span};

use crate::support::{Held, Locked, SECOND, alone, held, memory, settle};

#[distributed_lock(key = "a", detach, wait = forever)]
async fn slow(report: Sender<Held>) -> Locked {
    sleep(10 * SECOND).await;
    report.send(held()).unwrap();
    Ok(())
}

async fn is_locked(client: &Client) -> bool {
    client.inspect("a").await.unwrap().is_some()
}

#[tokio::test(start_paused = true)]
async fn the_body_finishes_under_the_lock_and_in_its_scope_after_the_caller_is_dropped() {
    let client = Server::new().client();
    let (report, reported) = channel();
    timeout(SECOND, client.scope(slow(report)))
        .await
        .unwrap_err();
    assert!(is_locked(&client).await);
    assert_eq!(reported.await.unwrap().unwrap(), ["a"]);
    settle().await;
    assert!(!is_locked(&client).await);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_dropped_while_it_waits_starts_no_body() {
    let server = Server::new();
    server.hold("a");
    let (report, reported) = channel();
    timeout(SECOND, server.client().scope(slow(report)))
        .await
        .unwrap_err();
    server.lose("a");
    assert!(reported.await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_re_entered_lock_lasts_as_long_as_the_detached_body() {
    #[distributed_lock(key = "a")]
    async fn outer(report: Sender<Held>) -> Locked {
        timeout(SECOND, slow(report)).await.unwrap_err();
        Ok(())
    }
    let client = Server::new().client();
    let (report, reported) = channel();
    client.scope(outer(report)).await.unwrap();
    assert!(is_locked(&client).await);
    assert_eq!(reported.await.unwrap().unwrap(), ["a"]);
    settle().await;
    assert!(!is_locked(&client).await);
}

#[tokio::test(start_paused = true)]
async fn a_loss_still_cancels_the_body() {
    let server = Server::new();
    let (report, reported) = channel();
    let call = tokio::spawn(server.client().scope(slow(report)));
    settle().await;
    server.lose("a");
    assert_fails!(
        call.await.unwrap(),
        LockError::Lost {
            completed: false,
            ..
        }
    );
    assert!(reported.await.is_err());
}

#[tokio::test(start_paused = true)]
async fn work_is_marked_done_although_its_caller_has_gone() {
    #[distributed_lock(key = "a", detach, done_for = 1h, wait = forever)]
    async fn job() -> Locked {
        sleep(10 * SECOND).await;
        Ok(())
    }
    let client = Server::new().client();
    timeout(SECOND, client.scope(job())).await.unwrap_err();
    assert_fails!(client.scope(job()).await, LockError::Done { .. });
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_caller_and_frees_the_lock() {
    #[distributed_lock(key = "a", detach)]
    async fn explode() -> Locked {
        std::panic::resume_unwind(Box::new(42_u8))
    }
    let client = Server::new().client();
    let error = tokio::spawn(client.scope(explode())).await.unwrap_err();
    assert_eq!(error.into_panic().downcast_ref(), Some(&42_u8));
    settle().await;
    assert!(!is_locked(&client).await);
}

#[tokio::test]
async fn the_body_keeps_the_span_and_re_enters() {
    #[distributed_lock(key = "a", detach, guard = lock)]
    async fn outer() -> Locked<Span> {
        assert_eq!(inner().await?, lock.token());
        Ok(Span::current())
    }
    #[distributed_lock(key = "a", wait = 0, guard = lock)]
    async fn inner() -> Locked<i64> {
        Ok(lock.token())
    }
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let span = alone(outer().instrument(tracing::info_span!("request"))).await;
    assert_eq!(span.unwrap().metadata().unwrap().name(), "request");
}

#[tokio::test]
async fn methods_take_self_by_arc_or_clone_it_first() {
    #[async_trait]
    trait Pay {
        async fn pay(self: Arc<Self>, label: &'static str, render: fn(&str) -> usize) -> Held;
    }
    struct Till(u8);
    #[async_trait]
    impl Pay for Till {
        #[distributed_lock(key = "till:{self.0}", detach)]
        async fn pay(self: Arc<Self>, label: &'static str, render: fn(&str) -> usize) -> Held {
            assert_eq!(render(label), usize::from(self.0));
            held()
        }
    }
    impl Till {
        #[distributed_lock(key = "till:{self.0}", detach)]
        fn count(&self) -> impl Future<Output = Held> + use<> {
            let number = self.0;
            async move {
                assert_eq!(number, 3);
                held()
            }
        }
    }
    let keys = alone(Arc::new(Till(3)).pay("abc", str::len)).await;
    assert_eq!(keys.unwrap(), ["till:3"]);
    assert_eq!(alone(Till(3).count()).await.unwrap(), ["till:3"]);
}

#[test]
fn a_runtime_that_stops_under_the_body_is_a_loss() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut call = Box::pin(memory().scope(slow(channel().0)));
    assert!(
        runtime
            .block_on(async { (&mut call).now_or_never() })
            .is_none()
    );
    drop(runtime);
    assert_fails!(
        call.now_or_never().unwrap(),
        LockError::Lost {
            completed: false,
            reason: LostReason::Shutdown,
            ..
        }
    );
}

#[test]
fn without_a_runtime_the_body_does_not_run() {
    let result = memory().scope(slow(channel().0)).now_or_never();
    assert_fails!(result.unwrap(), LockError::Invalid { .. });
}

//! How a lock failure reaches the caller: return types, `on_busy` and `on_error`.

use std::error::Error;
use std::io;

use lock_runtime::testing::Server;
use lock_runtime::{Client, LockError, distributed_lock};
use lock_tests::assert_fails;

use crate::support::{Locked, alone};

/// A client that finds the key `a` busy.
fn refused() -> Client {
    let server = Server::new();
    server.hold("a");
    server.client()
}

#[tokio::test(start_paused = true)]
async fn any_result_whose_error_converts_takes_the_failure() {
    #[distributed_lock(key = "a")]
    async fn alias() -> anyhow::Result<()> {
        unreachable!()
    }
    #[distributed_lock(key = "a")]
    async fn boxed() -> Result<(), Box<dyn Error + Send + Sync>> {
        unreachable!()
    }
    #[distributed_lock(key = "a")]
    async fn generic<E: From<LockError>>() -> Result<(), E> {
        unreachable!()
    }
    let client = refused();
    assert!(client.scope(alias()).await.unwrap_err().is::<LockError>());
    assert!(client.scope(boxed()).await.unwrap_err().is::<LockError>());
    assert_fails!(client.scope(generic()).await, LockError::Busy { .. });
}

#[tokio::test]
async fn without_a_client_the_body_does_not_run() {
    #[distributed_lock(key = "a")]
    async fn awaited() -> Locked {
        unreachable!()
    }
    #[distributed_lock(key = "a", on_busy = Ok(()))]
    fn blocking() -> Locked {
        unreachable!()
    }
    assert_fails!(awaited().await, LockError::NotInitialized);
    assert_fails!(blocking(), LockError::NotInitialized);
}

#[tokio::test(start_paused = true)]
async fn on_busy_may_consume_the_arguments_and_await() {
    #[distributed_lock(key = "a", on_busy = Ok(async { job + " queued" }.await))]
    async fn submit(job: String) -> Locked<String> {
        Ok(job + " ran")
    }
    #[distributed_lock(key = "a", wait = 0, on_busy = Ok(job + " queued"))]
    fn blocking(job: String) -> Locked<String> {
        Ok(job + " ran")
    }
    assert_eq!(alone(submit("x".into())).await.unwrap(), "x ran");
    assert_eq!(
        refused().scope(submit("x".into())).await.unwrap(),
        "x queued"
    );
    let reply = refused().scope_blocking(|| blocking("x".into()));
    assert_eq!(reply.unwrap(), "x queued");
}

#[tokio::test(start_paused = true)]
async fn on_busy_hides_neither_an_outage_nor_a_nested_lock() {
    #[distributed_lock(key = "outer", on_busy = Ok(()), on_error = |_| Ok(()))]
    async fn outer() -> Locked {
        inner().await
    }
    #[distributed_lock(key = "a")]
    async fn inner() -> Locked {
        Ok(())
    }
    #[distributed_lock(key = "a", on_busy = Ok(()))]
    async fn skips() -> Locked {
        Ok(())
    }
    assert_fails!(refused().scope(outer()).await, LockError::Busy { .. });
    let server = Server::new();
    server.set_down(true);
    assert_fails!(
        server.client().scope(skips()).await,
        LockError::Unavailable { .. }
    );
}

#[tokio::test(start_paused = true)]
async fn on_error_serves_types_with_no_room_for_the_error() {
    fn foreign<T>(error: LockError) -> io::Result<T> {
        Err(io::Error::other(error))
    }
    #[distributed_lock(key = "a", on_error = foreign)]
    async fn path() -> io::Result<u8> {
        Ok(1)
    }
    #[distributed_lock(key = "a", on_error = |error| error.keys().first().cloned())]
    async fn closure() -> Option<String> {
        None
    }
    #[distributed_lock(key = "a", on_error = drop)]
    async fn unit(ran: &mut bool) {
        *ran = true;
    }
    let client = refused();
    assert!(
        client
            .scope(path())
            .await
            .unwrap_err()
            .to_string()
            .contains("busy")
    );
    assert_eq!(client.scope(closure()).await.unwrap(), "a");
    let mut ran = false;
    client.scope(unit(&mut ran)).await;
    assert!(!ran);
    alone(unit(&mut ran)).await;
    assert!(ran);
}

#[tokio::test(start_paused = true)]
async fn on_error_gets_a_loss_and_what_on_busy_leaves() {
    #[distributed_lock(key = "a", on_busy = "busy", on_error = |error| match error {
        LockError::Lost { .. } => "lost",
        _ => "other",
    })]
    async fn call(server: &Server) -> &str {
        server.lose("a");
        "ran"
    }
    let server = Server::new();
    assert_eq!(server.client().scope(call(&server)).await, "lost");
    assert_eq!(refused().scope(call(&server)).await, "busy");
    assert_eq!(call(&server).await, "other");
}

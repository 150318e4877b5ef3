//! One leader, with standbys. Start several with `REDIS_URL` set, and stop the one that leads:
//! after Ctrl-C or SIGTERM a standby leads at once, and after SIGKILL within one lease.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use lock_runtime::{LockError, distributed_lock};
use tokio::time::sleep;

/// The body never ends by itself: it is cancelled when the lock is lost.
#[distributed_lock(key = "leader:billing", wait = forever, lease = auto(5s), guard = lock)]
async fn lead() -> Result<Infallible, LockError> {
    println!("leading with token {}", lock.token());
    loop {
        // The leader's work goes here, and sends the token with each write.
        sleep(Duration::from_secs(1)).await;
    }
}

/// Stands again after each loss. It ends only if the server refuses for good.
async fn campaign() -> LockError {
    loop {
        println!("standing by");
        match lead().await {
            Err(lost @ LockError::Lost { .. }) => println!("deposed: {lost}"),
            Err(error) => return error,
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    lock_examples::init_locks()?;
    let stop = lock_examples::stop_signal()?;
    tokio::select! {
        () = stop => {}
        error = campaign() => return Err(error.into()),
    }
    // The leader's body has been dropped. This waits until its release has reached the server.
    lock_runtime::client()?.shutdown(Duration::ZERO).await;
    Ok(())
}

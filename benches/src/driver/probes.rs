//! Commands for the measurements that concern this library alone. Each answers with one number.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use lock_runtime::{Client, Lease, LockError, LockGuard, distributed_lock};
use tokio::task::JoinSet;

use crate::protocol::{Settings, nanos};

const AT_ONCE: usize = 1024;

#[derive(Default)]
pub struct Probes {
    held: Vec<LockGuard>,
    waiters: JoinSet<Result<(), LockError>>,
}

impl Probes {
    pub async fn obey(&mut self, verb: &str, given: &Settings<'_>) -> Result<u64> {
        let client = &lock_runtime::client()?;
        let count = given.number("count");
        match verb {
            "hold" => {
                let lease = Duration::from_millis(given.number("lease_ms")?);
                timed(self.hold(client, count?, lease)).await
            }
            "release" => Ok(self.release().await),
            "wait" => Ok(self.wait(count?).await),
            "drain" => timed(self.drain()).await,
            "lock-all" => timed(lock_all(client, count?)).await,
            "repeat" => timed(repeat(client, given.text("api")?, count?)).await,
            _ => bail!("unknown command `{verb}`"),
        }
    }

    async fn hold(&mut self, client: &Client, count: u64, lease: Duration) -> Result<()> {
        let request = |n| client.lock(format!("held:{n}"));
        let guards = stream::iter(0..count)
            .map(|n| request(n).lease(Lease::Renewed(lease)).acquire())
            .buffer_unordered(AT_ONCE);
        self.held = guards.try_collect().await?;
        Ok(())
    }

    /// Returns how many had been lost.
    async fn release(&mut self) -> u64 {
        stream::iter(self.held.drain(..))
            .map(|guard| async { guard.is_lost() | guard.release().await.is_err() })
            .buffer_unordered(AT_ONCE)
            .fold(0, |count, lost| future::ready(count + u64::from(lost)))
            .await
    }

    /// Returns once every waiter has asked for the first lock that `hold` takes.
    async fn wait(&mut self, count: u64) -> u64 {
        let started = Arc::new(AtomicU64::new(0));
        for _ in 0..count {
            let started = Arc::clone(&started);
            self.waiters.spawn(async move {
                started.fetch_add(1, Ordering::Relaxed);
                wait_for_held().await
            });
        }
        while started.load(Ordering::Relaxed) < count {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        count
    }

    async fn drain(&mut self) -> Result<()> {
        while let Some(waiter) = self.waiters.join_next().await {
            waiter??;
        }
        Ok(())
    }
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<u64> {
    let start = Instant::now();
    work.await?;
    Ok(nanos(start.elapsed()))
}

#[distributed_lock(key = "held:0", wait = forever)]
async fn wait_for_held() -> Result<(), LockError> {
    Ok(())
}

async fn lock_all(client: &Client, count: u64) -> Result<()> {
    let keys = (0..count).map(|n| format!("all:{n}"));
    Ok(client.lock_all(keys).acquire().await?.release().await?)
}

/// Notes no times, which would hide a difference of a few nanoseconds.
async fn repeat(client: &Client, api: &str, count: u64) -> Result<()> {
    for n in 0..count {
        black_box(match api {
            "attribute" => with_attribute(n).await?,
            "run" => with_run(client, n).await?,
            _ => with_guard(client, n).await?,
        });
    }
    Ok(())
}

#[distributed_lock(key = "item:{n}")]
async fn with_attribute(n: u64) -> Result<u64, LockError> {
    Ok(black_box(n))
}

async fn with_run(client: &Client, n: u64) -> Result<u64, LockError> {
    let guard = client.lock(format!("item:{n}")).acquire().await?;
    let value = guard.run(async { black_box(n) }).await?;
    guard.release().await?;
    Ok(value)
}

async fn with_guard(client: &Client, n: u64) -> Result<u64, LockError> {
    let guard = client.lock(format!("item:{n}")).acquire().await?;
    let value = black_box(n);
    guard.release().await?;
    Ok(value)
}

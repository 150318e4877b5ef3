//! A nightly job on three replicas whose timers fire at different moments. A plain lock would let
//! each run it in turn; `done_for` remembers that the day's work is done.

use std::time::Duration;

use anyhow::Result;
use lock_runtime::distributed_lock;
use time::{Date, UtcDateTime};
use tokio::time::sleep;

/// With `wait = forever`, the others stand by and take over if this run fails or its process dies.
#[distributed_lock(
    key = "invoices:{day}",
    done_for = 2d,
    wait = forever,
    on_done = Ok("found the invoices sent"),
)]
async fn send_invoices(day: Date) -> Result<&'static str> {
    sleep(Duration::from_millis(200)).await;
    Ok("sent the invoices")
}

async fn replica(name: &str, day: Date, lateness: Duration) -> Result<()> {
    sleep(lateness).await;
    println!("{day} replica {name} {}", send_invoices(day).await?);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    lock_examples::init_locks()?;
    // In a service, take the day from the schedule: a late replica's clock may be past midnight.
    let day = UtcDateTime::now().date();
    // The second starts during the job, and the third after it.
    tokio::try_join!(
        replica("a", day, Duration::ZERO),
        replica("b", day, Duration::from_millis(100)),
        replica("c", day, Duration::from_millis(500)),
    )?;
    Ok(())
}

//! What a lease does, as a timeline: when it is too short, when it is renewed, and when its holder
//! dies.

use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result};
use lock_runtime::{LockError, distributed_lock};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::oneshot::{self, Sender};
use tokio::time::sleep;

const WORK: Duration = Duration::from_secs(4);

#[distributed_lock(key = "tour:{part.name}", lease = 1.5s, guard = lock)]
async fn under_a_fixed_lease(part: &Part, started: Sender<()>) -> Result<(), LockError> {
    work(part, lock.token(), started).await;
    Ok(())
}

#[distributed_lock(key = "tour:{part.name}", lease = auto(1.5s), guard = lock)]
async fn under_a_renewed_lease(part: &Part, started: Sender<()>) -> Result<(), LockError> {
    work(part, lock.token(), started).await;
    Ok(())
}

/// Runs in a child process, which ends by itself only if the tour does.
#[distributed_lock(key = "tour:{name}", lease = auto(1.5s), guard = lock)]
fn until_killed(name: &str) -> Result<()> {
    println!("gets the lock, with token {}", lock.token());
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

#[distributed_lock(key = "tour:{part.name}", wait = 30s, guard = lock)]
async fn rival(part: &Part) -> Result<()> {
    part.note(
        "rival",
        &format!("gets the lock, with token {}", lock.token()),
    );
    Ok(())
}

async fn work(part: &Part, token: i64, started: Sender<()>) {
    part.note("holder", &format!("gets the lock, with token {token}"));
    let _ = started.send(());
    sleep(WORK).await;
    part.note("holder", "finishes its work");
}

#[tokio::main]
async fn main() -> Result<()> {
    let is_shared = lock_examples::init_locks()?;
    if let Some(name) = env::var_os("TOUR_HOLD") {
        return until_killed(&name.to_string_lossy());
    }

    let part = Part::start(1, "A fixed lease of 1.5 s around 4 s of work");
    contest(&part, under_a_fixed_lease).await?;

    let part = Part::start(2, "The same work under lease = auto(1.5s)");
    contest(&part, under_a_renewed_lease).await?;

    let part = Part::start(3, "A holder is killed under lease = auto(1.5s)");
    if is_shared {
        kill_a_holder(&part).await?;
    } else {
        println!("   This part takes two processes, so it needs REDIS_URL.");
    }
    Ok(())
}

/// Starts the holder, and sends in a rival once it has the lock.
async fn contest(
    part: &Part,
    holder: impl AsyncFnOnce(&Part, Sender<()>) -> Result<(), LockError>,
) -> Result<()> {
    let (started, has_started) = oneshot::channel();
    let holder = async {
        match holder(part, started).await {
            Err(lost @ LockError::Lost { .. }) => part.note("holder", &format!("is told: {lost}")),
            other => other?,
        }
        Ok(())
    };
    let rival = async {
        if has_started.await.is_err() {
            return Ok(());
        }
        part.note("rival", "waits");
        rival(part).await
    };
    tokio::try_join!(biased; holder, rival).map(drop)
}

async fn kill_a_holder(part: &Part) -> Result<()> {
    let mut holder = Command::new(env::current_exe()?)
        .env("TOUR_HOLD", &part.name)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(holder.stdout.take().context("no pipe")?).lines();
    let _where_locks_are = lines.next_line().await?;
    part.note(
        "holder",
        &lines.next_line().await?.context("the holder failed")?,
    );
    holder.kill().await?;
    part.note("holder", "is killed, and releases nothing");
    part.note("rival", "waits");
    rival(part).await
}

/// One part of the tour, with a lock and a clock of its own.
struct Part {
    name: String,
    start: Instant,
}

impl Part {
    fn start(number: u8, title: &str) -> Self {
        println!("\n{number}. {title}");
        Self {
            name: format!("{}:{number}", process::id()),
            start: Instant::now(),
        }
    }

    fn note(&self, who: &str, what: &str) {
        println!(
            "{:6.1} s  {who:6} {what}",
            self.start.elapsed().as_secs_f32()
        );
    }
}

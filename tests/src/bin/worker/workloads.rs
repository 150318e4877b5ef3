//! Annotated functions that go wrong unless their lock works across processes.

use anyhow::{Result, bail, ensure};
use lock_runtime::distributed_lock;
use lock_tests::locks::ms;
use redis::aio::MultiplexedConnection as Database;
use redis::{AsyncCommands, AsyncConnectionConfig};
use tokio::task::JoinSet;
use tokio::time::sleep;

const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

pub async fn run(url: &str, name: &str, tasks: usize, rounds: usize) -> Result<()> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let db = redis::Client::open(url)?
        .get_multiplexed_async_connection_with_config(&patient)
        .await?;
    let mut running = JoinSet::new();
    for task in 0..tasks {
        let (mut db, name) = (db.clone(), name.to_owned());
        running.spawn(async move {
            for round in 0..rounds {
                step(&mut db, &name, task, round).await?;
            }
            Ok(())
        });
    }
    running.join_all().await.into_iter().collect()
}

async fn step(db: &mut Database, name: &str, task: usize, round: usize) -> Result<()> {
    match name {
        "unlocked" => add(db, "counter", 1).await,
        "mutex" => increment(db).await,
        "transfer" => {
            let to = task + 1 + round % 2;
            transfer(db, ACCOUNTS[task % 3], ACCOUNTS[to % 3]).await
        }
        "read-write" if task.is_multiple_of(4) => write_pair(db).await,
        "read-write" => read_pair(db).await,
        "semaphore" => call_partner(db).await,
        "once" => run_job(db, round).await,
        _ => bail!("unknown workload {name:?}"),
    }
}

async fn get(db: &mut Database, key: &str) -> Result<i64> {
    Ok(db.get::<_, Option<i64>>(key).await?.unwrap_or(0))
}

/// Reads, then writes: two of these at once lose an update.
async fn add(db: &mut Database, key: &str, amount: i64) -> Result<()> {
    let value = get(db, key).await?;
    Ok(db.set(key, value + amount).await?)
}

#[distributed_lock(key = "counter", wait = 30s)]
async fn increment(db: &mut Database) -> Result<()> {
    add(db, "counter", 1).await
}

#[distributed_lock(keys = ["account:{from}", "account:{to}"], wait = 30s)]
async fn transfer(db: &mut Database, from: &str, to: &str) -> Result<()> {
    add(db, from, -1).await?;
    add(db, to, 2).await
}

#[distributed_lock(key = "pair", mode = write, wait = 30s)]
async fn write_pair(db: &mut Database) -> Result<()> {
    add(db, "left", 1).await?;
    add(db, "right", 1).await
}

#[distributed_lock(key = "pair", mode = read, wait = 30s)]
async fn read_pair(db: &mut Database) -> Result<()> {
    let left = get(db, "left").await?;
    sleep(ms(1)).await;
    ensure!(left == get(db, "right").await?, "a reader met a writer");
    Ok(())
}

/// Records in the set `crowds` how many callers were inside.
#[distributed_lock(key = "partner", max_holders = 3, wait = 30s)]
async fn call_partner(db: &mut Database) -> Result<()> {
    let inside: i64 = db.incr("inside", 1).await?;
    let () = db.sadd("crowds", inside).await?;
    sleep(ms(5)).await;
    Ok(db.decr("inside", 1).await?)
}

#[distributed_lock(key = "job:{day}", done_for = 1h, wait = 30s, on_done = Ok(()))]
async fn run_job(db: &mut Database, day: usize) -> Result<()> {
    Ok(db.rpush("days", day).await?)
}

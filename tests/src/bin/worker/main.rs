//! A service process for the tests to steer, kill and pause. Its argument is a server's URL.
//!
//! | Input | Output |
//! |---|---|
//! | `hold KIND KEY LEASE_MS` | `held TOKEN`, then `ok` after `finish`; or `error ...` at any point |
//! | `finish` | ends the body of `hold` |
//! | `await-waiting` | `waiting`, once the server has seen the request of `hold` |
//! | `work NAME TASKS ROUNDS` | `ok`, once each task has run that workload that many times |
//! | `hammer KEY TASKS` | none: each task takes the lock again and again, for as long as the process lives |
//! | `shutdown GRACE_MS` | none: the process exits once its client has shut down |
//! | `clock` | the wall clock's seconds since 1970 |

mod workloads;

use std::io::stdin;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail};
use lock_runtime::{Client, Lease, LockError, LockRequest};
use lock_tests::locks::{await_waiters, ms};
use tokio::sync::Notify;

fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).context("usage: worker URL")?;
    lock_runtime::init(&url)?;
    let client = lock_runtime::client()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let finish = Arc::new(Notify::new());
    for line in stdin().lines() {
        match *line?.split(' ').collect::<Vec<_>>() {
            ["hold", kind, key, lease] => {
                let request = request(&client, kind, key)?;
                let request = request.lease(Lease::Renewed(ms(lease.parse()?)));
                let (finish, is_job) = (Arc::clone(&finish), kind == "job");
                runtime.spawn(async move {
                    match hold(request, &finish, is_job).await {
                        Ok(()) => println!("ok"),
                        Err(error) => println!("error {error:?}"),
                    }
                });
            }
            ["finish"] => finish.notify_one(),
            ["await-waiting"] => {
                runtime.block_on(await_waiters(&client, 1));
                println!("waiting");
            }
            ["work", name, tasks, rounds] => {
                runtime.block_on(workloads::run(&url, name, tasks.parse()?, rounds.parse()?))?;
                println!("ok");
            }
            ["hammer", key, tasks] => {
                for _ in 0..tasks.parse::<u32>()? {
                    runtime.spawn(hammer(client.clone(), key.to_owned()));
                }
            }
            ["shutdown", grace] => {
                client.shutdown_blocking(ms(grace.parse()?));
                break;
            }
            ["clock"] => println!("{}", UNIX_EPOCH.elapsed()?.as_secs()),
            ref other => bail!("unknown command {other:?}"),
        }
    }
    Ok(())
}

fn request(client: &Client, kind: &str, key: &str) -> anyhow::Result<LockRequest> {
    let request = client.lock(key).wait_forever();
    Ok(match kind {
        "mutex" => request,
        "fair" => request.fair(),
        "read" => request.read(),
        "one-of-two" => request.max_holders(2),
        "job" => request.done_for(Duration::from_secs(600)),
        _ => bail!("unknown kind {kind:?}"),
    })
}

async fn hammer(client: Client, key: String) {
    loop {
        let guard = client.lock(&key).wait_forever().acquire().await;
        std::thread::sleep(Duration::from_micros(200));
        if let Err(error) = async { guard?.release().await }.await {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}

async fn hold(request: LockRequest, finish: &Notify, is_job: bool) -> Result<(), LockError> {
    let guard = request.acquire().await?;
    println!("held {}", guard.token());
    guard.run(finish.notified()).await?;
    if is_job {
        guard.complete().await
    } else {
        guard.release().await
    }
}

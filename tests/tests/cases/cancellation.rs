//! Calls that are dropped, joined or never finish.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::prelude::*;

/// Polls `call` this many times, waits for its next wake-up if `until_woken`, and drops it.
/// Returns whether it ended first.
async fn drop_after(polls: usize, until_woken: bool, call: impl Future) -> bool {
    let (mut call, mut left) = (pin!(call), polls);
    poll_fn(|context| {
        if left == 0 {
            return Poll::Ready(false);
        }
        left -= 1;
        match call.as_mut().poll(context) {
            Poll::Ready(_) => Poll::Ready(true),
            Poll::Pending if left == 0 && !until_woken => Poll::Ready(false),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

#[tokio::test]
async fn a_call_dropped_at_each_await_point_frees_its_key() {
    #[distributed_lock(key = "key", wait = PATIENCE, client = client)]
    async fn call(client: &Client) -> Result<(), LockError> {
        sleep(ms(2)).await;
        Ok(())
    }

    let scene = Scene::warm().await;
    scene.proxy.delay(ms(2));
    for (contended, until_woken) in [(false, false), (false, true), (true, false), (true, true)] {
        for polls in 1.. {
            let blocker = if contended {
                Some(scene.rival.lock("key").granted().await)
            } else {
                None
            };
            let unblock = tokio::spawn(async {
                sleep(ms(20)).await;
                drop(blocker);
            });
            let ended = drop_after(polls, until_woken, call(&scene.client)).await;
            unblock.await.unwrap();
            // Long enough for an attempt that is still on its way to have arrived.
            sleep(ms(20)).await;
            await_free(&scene.rival, "key").await;
            if ended {
                assert!(polls > 2, "the call has await points");
                break;
            }
        }
    }
    await_free(&scene.rival, "key").await;
    let snapshot = scene.client.snapshot();
    assert!(snapshot.holds.is_empty() && snapshot.waits.is_empty());
}

#[tokio::test]
async fn a_dropped_call_is_no_longer_renewed() {
    #[distributed_lock(key = "key", lease = auto(LEASE), client = client)]
    async fn hang(client: &Client) -> Result<(), LockError> {
        pending().await
    }

    let scene = Scene::warm().await;
    assert!(timeout(LEASE / 2, hang(&scene.client)).await.is_err());
    await_free(&scene.rival, "key").await;
    let sent = || scene.proxy.script_calls() + scene.proxy.count("HDEL");
    let before = sent();
    sleep(LEASE).await;
    assert_eq!(sent(), before);
}

#[tokio::test]
async fn a_body_that_never_finishes_is_stopped_by_max_hold() {
    #[distributed_lock(key = "key", max_hold = 300ms, client = client)]
    async fn hang(client: &Client) -> Result<(), LockError> {
        pending().await
    }

    let scene = Scene::warm().await;
    assert_fails!(
        hang(&scene.client).await,
        LockError::Lost {
            reason: LostReason::MaxHold,
            completed: false,
            ..
        }
    );
    drop(scene.rival.lock("key").wait(SLACK).acquire().await.unwrap());
}

#[tokio::test]
async fn two_calls_for_one_key_under_one_join_never_overlap() {
    #[distributed_lock(key = "key", wait = PATIENCE, guard = lock, client = client)]
    async fn span(client: &Client) -> Result<(i64, Instant, Instant), LockError> {
        let start = Instant::now();
        sleep(ms(30)).await;
        Ok((lock.token(), start, Instant::now()))
    }

    let scene = Scene::cold();
    let (a, b) = tokio::try_join!(span(&scene.client), span(&scene.client)).unwrap();
    let (first, second) = (a.min(b), a.max(b));
    assert!(first.0 < second.0 && first.2 <= second.1);
}

#[tokio::test]
async fn cancelling_half_of_the_waiters_on_ten_thousand_keys_leaves_nothing() {
    let server = Server::start();
    let open = || Client::builder(server.url()).timeout(PATIENCE).build();
    let (holder, client) = (open().unwrap(), open().unwrap());
    let contend = async |keys: usize| {
        let guards = join_all((0..keys).map(|key| holder.lock(key).granted())).await;
        let wait = |key| {
            let request = client.lock(key).wait_forever();
            tokio::spawn(async { request.acquire().await?.release().await })
        };
        let waiters: Vec<_> = (0..keys).map(wait).collect();
        await_waiters(&client, keys).await;
        waiters.iter().step_by(2).for_each(JoinHandle::abort);
        drop(guards);
        for waiter in waiters.into_iter().skip(1).step_by(2) {
            waiter.await.unwrap().unwrap();
        }
    };
    let usage = || {
        let channels: Vec<Vec<u8>> = server.query(("PUBSUB", "CHANNELS"));
        let tasks = Handle::current().metrics().num_alive_tasks();
        [server.query("DBSIZE"), channels.len(), tasks]
    };
    contend(2).await;
    eventually("one key and one channel are left", async || {
        usage()[..2] == [1, 1]
    })
    .await;
    let baseline = usage();

    contend(10_000).await;
    eventually(
        "keys, channels and tasks return to the baseline",
        async || usage().iter().zip(baseline).all(|(&now, then)| now <= then),
    )
    .await;
    for snapshot in [holder.snapshot(), client.snapshot()] {
        assert!(snapshot.holds.is_empty() && snapshot.waits.is_empty());
    }
}

//! The queues under strain: overload, waiters that nobody polls, and crowds.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::testing::Server;
use lock_runtime::{Client, Lease, LockError, LockGuard, LockRequest};
use lock_tests::locks::ms;
use lock_tests::{Proxy, assert_fails, eventually, eventually_blocking};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

async fn work(request: LockRequest, turns: Arc<AtomicU32>) {
    if let Ok(guard) = request.acquire().await {
        turns.fetch_add(1, Relaxed);
        sleep(ms(400)).await;
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_whose_waiters_keep_timing_out_still_gets_its_turns() {
    let server = Server::new();
    let turns: [Arc<AtomicU32>; 3] = Default::default();
    let mut tasks = JoinSet::new();
    for turns in &turns[1..] {
        let turns = Arc::clone(turns);
        let request = server.client().lock("hot").wait_forever();
        tasks.spawn(async move {
            loop {
                work(request.clone(), Arc::clone(&turns)).await;
            }
        });
    }

    let overloaded = server.client();
    for _ in 0..24_000 {
        tasks.spawn(work(overloaded.lock("hot"), Arc::clone(&turns[0])));
        sleep(ms(1)).await;
    }

    let turns = turns.map(|count| count.load(Relaxed));
    assert!(
        turns.iter().all(|count| (18..=22).contains(count)),
        "{turns:?}"
    );
}

async fn hand_to_a_stalled_waiter(
    server: &Server,
) -> Pin<Box<impl Future<Output = Result<LockGuard, LockError>> + use<>>> {
    let client = server.client();
    let holder = client.lock("key").acquire().await.unwrap();
    let mut stalled = Box::pin(client.lock("key").wait_forever().acquire());
    assert!((&mut stalled).now_or_never().is_none());
    holder.release().await.unwrap();
    stalled
}

#[tokio::test(start_paused = true)]
async fn a_lock_handed_to_a_future_that_nobody_polls_is_taken_back() {
    let server = Server::new();
    let mut stalled = hand_to_a_stalled_waiter(&server).await;

    let rival = server
        .client()
        .lock("key")
        .wait(ms(200))
        .acquire()
        .await
        .unwrap();

    assert!((&mut stalled).now_or_never().is_none());
    let rivals_token = rival.token();
    rival.release().await.unwrap();
    assert!(stalled.await.unwrap().token() > rivals_token);
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_is_taken_back_in_an_outage_is_released_after_it() {
    let server = Server::new();
    let _stalled = hand_to_a_stalled_waiter(&server).await;

    server.set_down(true);
    sleep(ms(500)).await;
    server.set_down(false);

    let rival = server.client().lock("key").wait(ms(500));
    drop(rival.acquire().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_front_waiter_that_nobody_polls_is_overtaken() {
    let server = Server::new();
    let client = server.client();
    server.hold("key");
    let mut stalled = pin!(client.lock("key").wait_forever().acquire());
    assert!((&mut stalled).now_or_never().is_none());
    let behind = tokio::spawn(client.lock("key").wait_forever().acquire());
    sleep(ms(100)).await;

    let freed = Instant::now();
    server.lose("key");
    behind.await.unwrap().unwrap().release().await.unwrap();

    assert!(freed.elapsed() < ms(1100), "{:?}", freed.elapsed());
    drop(stalled.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_lock_won_after_a_long_wait_survives_an_immediate_outage() {
    let server = Server::new();
    for waited in (150..1000).step_by(50) {
        let holder = server.client().lock("key").acquire().await.unwrap();
        let waiter = tokio::spawn(server.client().lock("key").lease(Lease::Auto).acquire());
        sleep(ms(waited)).await;
        holder.release().await.unwrap();
        let guard = waiter.await.unwrap().unwrap();

        server.set_down(true);
        sleep(Duration::from_secs(20)).await;
        server.set_down(false);
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn behind_brief_holders_a_waiter_starts_on_its_whole_lease() {
    let server = Server::new();
    let holder = server.client().lock("key").fair().acquire().await.unwrap();
    let wait = || tokio::spawn(server.client().lock("key").fair().acquire());
    let brief = wait();
    sleep(ms(1)).await;
    let last = wait();
    sleep(ms(2000)).await;
    holder.release().await.unwrap();
    brief.await.unwrap().unwrap().release().await.unwrap();

    let guard = last.await.unwrap().unwrap();
    assert!(guard.remaining() > Duration::from_secs(29), "{guard:?}");
}

#[tokio::test]
async fn a_crowd_of_readers_behind_a_writer_takes_one_place_in_the_queue() {
    let redis = lock_tests::Server::start();
    let proxy = Proxy::start(redis.addr());
    let writer = Client::open(redis.url()).unwrap().lock("key").write();
    let writer = writer.acquire().await.unwrap();
    let client = Client::open(proxy.url()).unwrap();
    let request = client.lock("key").read().wait_forever();
    let readers: JoinSet<_> = (0..500).map(|_| request.clone().acquire()).collect();

    let queue = b"lock:\xffqueue:lock:key".as_slice();
    let queued = || redis.query::<usize>(("ZCARD", queue));
    eventually("several polls", async || {
        proxy.count("EVALSHA") > 2 && queued() > 0
    })
    .await;
    // A stalled first reader may have been overtaken.
    assert!(queued() <= 3, "{}", queued());

    writer.release().await.unwrap();
    assert!(readers.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn what_a_cancelled_body_does_as_it_is_dropped_re_enters() {
    struct LocksOnDrop<'a>(&'a AtomicU32);

    impl Drop for LocksOnDrop<'_> {
        fn drop(&mut self) {
            let request = lock_runtime::client().unwrap().lock("key");
            let entered = request.wait(Duration::ZERO).acquire_blocking().is_ok();
            self.0.fetch_add(entered.into(), Relaxed);
        }
    }

    let (client, entries) = (Server::new().client(), AtomicU32::new(0));
    let guard = client.lock("key").acquire().await.unwrap();
    let body = guard.run(async {
        let _cleanup = LocksOnDrop(&entries);
        std::future::pending::<()>().await;
    });

    assert!(client.scope(body).now_or_never().is_none());
    assert_eq!(entries.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_waiters_that_nobody_polls_is_overtaken() {
    let server = Server::new();
    let client = server.client();
    server.hold("key");
    let wait = || Box::pin(client.lock("key").wait_forever().acquire());
    let mut stalled: Vec<_> = (0..20).map(|_| wait()).collect();
    for waiter in &mut stalled {
        assert!(waiter.now_or_never().is_none());
    }
    server.lose("key");

    let asked = Instant::now();
    drop(wait().await.unwrap());
    assert!(asked.elapsed() < ms(1500), "{:?}", asked.elapsed());
}

fn follow_a_waiter_on_an_idle_runtime(client: &Client) -> (Runtime, LockGuard) {
    let request = client.lock("key").wait(Duration::from_secs(20));
    let idle = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();

    let entered = idle.enter();
    let mut first = Box::pin(request.clone().acquire());
    assert!((&mut first).now_or_never().is_none());
    let waits = || client.snapshot().waits.len();
    let before = waits();
    let second = std::thread::spawn(|| request.acquire_blocking());
    eventually_blocking("the second to park", || waits() > before);
    drop((first, entered));

    (idle, second.join().unwrap().unwrap())
}

#[test]
fn a_waiter_does_not_depend_on_the_idle_runtime_of_the_one_before() {
    let redis = lock_tests::Server::start();
    let (_idle, guard) = follow_a_waiter_on_an_idle_runtime(&Client::open(redis.url()).unwrap());
    guard.release_blocking().unwrap();
}

#[test]
fn a_quorum_attempt_left_on_an_idle_runtime_does_not_undo_the_next_waiters_grant() {
    let quorum = lock_tests::Quorum::start();
    let open = || Client::quorum(quorum.urls());
    let client = open().timeout(ms(500)).build().unwrap();
    let (_idle, guard) = follow_a_waiter_on_an_idle_runtime(&client);

    let rival = open().build().unwrap().lock("key").wait(ms(1500));
    assert_fails!(rival.acquire_blocking(), LockError::Busy { .. });
    guard.release_blocking().unwrap();
}

#[tokio::test]
async fn a_release_that_is_sent_twice_does_not_refuse_the_request_behind_it() {
    let redis = lock_tests::Server::start();
    let client = Client::open(redis.url()).unwrap();
    let guard = client.lock("key").write().acquire().await.unwrap();

    // A writer is released by a script. The server has yet to see that, so it asks for the source.
    let next = client.lock("key").wait(Duration::ZERO).acquire();
    let (released, next) = futures_util::future::join(guard.release(), next).await;

    released.unwrap();
    drop(next.unwrap());
}

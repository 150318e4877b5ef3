//! Large key sets and deep re-entry.

use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};

use crate::prelude::*;

/// The time for each set, when this many tasks share the work.
async fn time_per_set(clients: &[Client], tasks: usize) -> Duration {
    let sets = scaled(80);
    let take_sets = |task: usize| {
        let client = clients[task % clients.len()].clone();
        let mut rng = fastrand::Rng::with_seed(task as u64);
        async move {
            for _ in 0..sets / tasks {
                let keys = rng.choose_multiple(0..10_000, 1024);
                let guard = client.lock_all(keys).wait_forever().acquire().await;
                guard.unwrap().release().await.unwrap();
            }
        }
    };
    let start = Instant::now();
    let all: JoinSet<_> = (0..tasks).map(take_sets).collect();
    timeout(PATIENCE * 4, all.join_all()).await.unwrap();
    start.elapsed() / u32::try_from(sets).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_conflict_a_large_set_does_not_take_a_round_trip_for_each_key() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    proxy.delay(ms(1));
    let clients = [(); 8].map(|()| Client::open(proxy.url()).unwrap());
    for (processes, tasks) in [(1, 1), (1, 8), (8, 8)] {
        // Each call of plain releases has one `EXISTS`.
        let calls_so_far = || proxy.script_calls() + proxy.count("EXISTS");
        let before = calls_so_far();
        let time = time_per_set(&clients[..processes], tasks).await;
        let calls = (calls_so_far() - before) / scaled(80);
        println!("{tasks} tasks in {processes} clients: {time:.1?} and {calls} calls for a set");
        assert!(calls < 512, "{calls}");
    }
}

fn nest(client: &Client, depth: usize) -> BoxFuture<'_, ()> {
    Box::pin(async move {
        if depth > 0 {
            let guard = client.lock("key").granted().await;
            guard.run(nest(client, depth - 1)).await.unwrap();
            guard.release().await.unwrap();
        }
    })
}

/// The least processor time of a few runs, which a busy machine does not change.
fn cost_of_depth(depth: usize) -> Duration {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let measure = move || {
        let client = Client::open("memory://").unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let once = |_| {
            let start = cpu_time();
            runtime.block_on(nest(&client, depth));
            cpu_time().saturating_sub(start)
        };
        (0..5).map(once).min().unwrap()
    };
    let thread = std::thread::Builder::new().stack_size(depth * 16 * 1024);
    thread.spawn(measure).unwrap().join().unwrap()
}

#[test]
fn the_cost_of_re_entry_is_linear_in_its_depth() {
    let [shallow, deep] = [scaled(200), scaled(2000)].map(cost_of_depth);
    println!("{shallow:.1?}, and {deep:.1?} ten times as deep");
    assert!(deep < shallow * 40);
}

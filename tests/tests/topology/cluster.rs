use std::time::Duration;

use lock_runtime::Client;
use lock_tests::{Cluster, PATIENCE, Server, eventually, eventually_blocking};

use crate::load::{self, Load};
use crate::stopwatch::Stopwatch;
use crate::support::{
    assert_busy, await_busy, cut_replication, cycle, hold, hold_briefly, open, outlive_lease,
    restore_under_load, waits_for,
};

fn other_primary<'a>(cluster: &'a Cluster, than: &Server) -> &'a Server {
    cluster
        .primaries()
        .find(|node| node.port() != than.port())
        .unwrap()
}

/// A lock name that `node` owns.
fn key_on(cluster: &Cluster, node: &Server) -> String {
    let mut names = (0..100).map(|number| number.to_string());
    names
        .find(|name| cluster.owner(&format!("lock:{name}")).port() == node.port())
        .unwrap()
}

#[tokio::test]
async fn any_name_goes_through_the_whole_cycle() {
    let cluster = Cluster::start(0);
    let (client, rival) = (open(cluster.url()), open(cluster.url()));
    let names = ["a", "{a}b", "a{}b", "a}b{", "}", "{", "{{a}}", "é \r\n"];
    let mut guards = Vec::new();
    for name in names {
        guards.push(hold_briefly(&client, name).await);
    }
    outlive_lease(&guards[0]).await;
    assert_eq!(client.list("").await.unwrap().len(), names.len());

    for (name, guard) in names.into_iter().zip(guards) {
        let key = format!("lock:{name}");
        assert!(cluster.owner(&key).exists(&key), "{name}");
        let waiter = tokio::spawn(rival.lock(name).read().wait(PATIENCE).acquire());
        assert_busy(&open(cluster.url()), name).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap().release().await.unwrap();
        assert!(!cluster.owner(&key).exists(&key), "{name}");
    }
}

#[tokio::test]
async fn a_hold_outlives_each_stage_of_a_slot_move() {
    let cluster = Cluster::start(0);
    let client = open(cluster.url());
    let guard = hold_briefly(&client, "a").await;
    let (slot, target) = (
        cluster.slot("lock:a"),
        other_primary(&cluster, cluster.owner("lock:a")),
    );
    let waiter = tokio::spawn(open(cluster.url()).lock("a").wait(PATIENCE).acquire());

    cluster.begin_move(slot, target);
    outlive_lease(&guard).await;
    cluster.move_keys(slot, target);
    outlive_lease(&guard).await;
    cycle(&client, "another slot").await;
    cluster.finish_move(slot, target);

    assert!(!waiter.is_finished());
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().token() > token);
}

#[test]
fn resharding_and_failovers_under_load_let_no_second_holder_in() {
    let cluster = Cluster::start(1);
    let url = cluster.url();
    let load = Load::start(move || open(&url));
    let key = format!("lock:{}", load::KEY);
    for _ in 0..3 {
        cluster.move_slot(
            cluster.slot(&key),
            other_primary(&cluster, cluster.owner(&key)),
        );
        load.await_entries(10);
    }
    let first = cluster.owner(&key);
    cluster.fail_over(first);
    // Redis 6.2 forgets to, and so confirms nothing as a replica for ten seconds.
    first.run(("CLIENT", "UNPAUSE"));
    load.assert_recovers("an orderly failover");

    cluster.await_settled();
    first.run(("CLUSTER", "FAILOVER", "TAKEOVER"));
    load.assert_recovers("a takeover");
    load.finish();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_primary_delays_no_other_shard_and_is_left_for_its_replica() {
    let cluster = Cluster::start(1);
    let client = open(cluster.url());
    let (frozen, heir) = (&cluster.nodes[0], &cluster.nodes[3]);
    let (stuck, elsewhere) = (
        key_on(&cluster, frozen),
        key_on(&cluster, &cluster.nodes[1]),
    );
    let held = format!("{{lock:{stuck}}}");
    let guard = hold(&client, &held).await;

    frozen.pause();
    let waiter = tokio::spawn(client.lock(&stuck).wait(PATIENCE).acquire());
    hold(&client, &elsewhere).await.release().await.unwrap();
    assert!(!waiter.is_finished());

    eventually_blocking("the replica takes over", || heir.is_primary());
    let stopwatch = Stopwatch::start();
    drop(waiter.await.unwrap().unwrap());
    stopwatch.assert_recovered("the announcement");
    await_busy(&open(cluster.url()), &held).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_former_primary_is_waited_for_as_soon_as_it_follows_its_heir() {
    let cluster = Cluster::start(1);
    let client = open(cluster.url());
    cycle(&client, "a").await;
    let former = cluster.owner("lock:a");
    let heir = cluster.fail_over(former);
    former.run(("CLIENT", "UNPAUSE"));
    cluster.await_settled();
    cut_replication(heir, former);
    hold(&client, "a").await.release().await.unwrap();

    restore_under_load(heir, former, &client).await;
    assert!(waits_for(former, &client).await);
}

#[tokio::test]
async fn a_shard_carries_on_without_its_replica() {
    let cluster = Cluster::start(1);
    let client = open(cluster.url());
    let key = key_on(&cluster, &cluster.nodes[0]);
    cycle(&client, &key).await;
    cluster.nodes[3].kill();
    cycle(&client, &key).await;
    cycle(&open(cluster.url()), &key).await;
}

#[tokio::test]
async fn redisson_channels_are_watched_at_the_locks_primary_for_as_long_as_needed() {
    const CHANNEL: &str = "redisson_lock__channel:{lock:a}";
    let cluster = Cluster::start(0);
    let first = cluster.owner("lock:a");
    first.run((
        "HSET",
        "lock:a",
        "0b5cf6a1-3c1e-4a57-9d3b-6f1f1c2f7a10:1",
        1,
    ));
    first.run(("PEXPIRE", "lock:a", 600_000));
    // Redis 6.2 has no sharded channels.
    let listeners = |node: &Server| {
        let count = |how| {
            node.try_query::<(String, u32)>(("PUBSUB", how, CHANNEL))
                .ok()
        };
        let counts = ["NUMSUB", "SHARDNUMSUB"].into_iter().filter_map(count);
        counts.map(|(_, listeners)| listeners).collect::<Vec<_>>()
    };
    let all_are = |node, wanted| listeners(node).iter().all(|&count| count == wanted);

    let client = Client::open(cluster.url()).unwrap();
    let waiter = tokio::spawn(client.lock("a").wait(Duration::from_secs(600)).acquire());
    eventually("the waiter subscribes", async || all_are(first, 1)).await;

    let second = other_primary(&cluster, first);
    cluster.move_slot(cluster.slot("lock:a"), second);
    eventually("it follows the slot", async || {
        all_are(second, 1) && all_are(first, 0)
    })
    .await;

    second.run(("DEL", "lock:a"));
    drop(waiter.await.unwrap().unwrap());
    eventually("it unsubscribes", async || all_are(second, 0)).await;
}

#[tokio::test]
async fn a_waiter_listens_at_every_primary_and_follows_a_failover() {
    let cluster = Cluster::start(1);
    let _guard = hold(&open(cluster.url()), "a").await;
    let _waiter = tokio::spawn(open(cluster.url()).lock("a").wait_forever().acquire());
    let listens_at = |node: &Server| {
        let channels: Vec<Vec<u8>> = node.query(("PUBSUB", "CHANNELS", "lock:*"));
        !channels.is_empty()
    };
    let follows = async || (cluster.nodes.iter()).all(|node| listens_at(node) == node.is_primary());

    eventually("it listens at the primaries", follows).await;
    cluster.fail_over(cluster.owner("lock:a"));
    eventually("it moves to the new one", follows).await;
}

use std::time::Duration;

use futures_util::future::join_all;
use lock_runtime::{Client, LockError};
use lock_tests::{PATIENCE, Proxy, ReplicaSet, Server, assert_fails, eventually};

use crate::support::{
    add_documented_user, assert_unavailable, await_gone, cut_replication, cycle, hold,
    hold_briefly, open, patient, restore_replication, restore_under_load, restricted, waits_for,
    with_login,
};

#[tokio::test]
async fn a_grant_waits_for_every_connected_replica() {
    let set = ReplicaSet::start(2);
    let (client, last) = (open(set.url()), &set.replicas()[1]);
    cycle(&client, "a").await;
    assert!(waits_for(last, &client).await);

    // This one counts replicas by their answers, and may miss one on a loaded machine at first.
    let without_info = restricted(set.primary(), &["-info"]);
    eventually("it waits too", async || {
        cycle(&without_info, "a").await;
        waits_for(last, &without_info).await
    })
    .await;
}

#[tokio::test]
async fn an_unconfirmed_grant_is_undone_and_an_unconfirmed_renewal_does_not_count() {
    let set = ReplicaSet::start(1);
    let client = Client::open(set.url()).unwrap();
    let guard = hold_briefly(&client, "held").await;
    set.replicas()[0].pause();

    let error = assert_unavailable(&client, "a", "0 of 1 replicas").await;
    assert!(error.is_retryable());
    await_gone(set.primary(), "lock:a").await;
    tokio::time::timeout(PATIENCE, guard.lost()).await.unwrap();

    cycle(&patient(Client::builder(set.url()).replicas(0)), "a").await;
}

#[tokio::test]
async fn a_refusal_that_the_replicas_have_not_confirmed_is_an_outage() {
    let set = ReplicaSet::start(1);
    let _guard = hold(&patient(Client::builder(set.url()).replicas(0)), "a").await;
    let client = Client::open(set.url()).unwrap();
    cycle(&client, "another").await;
    set.replicas()[0].pause();

    let request = client.lock("a").wait(Duration::from_millis(100));
    let error = assert_fails!(request.acquire().await, LockError::Unavailable { .. });
    assert!(error.to_string().contains("0 of 1 replicas"), "{error}");
}

#[tokio::test]
async fn a_demanded_replica_that_is_cut_off_fails_the_acquire() {
    let set = ReplicaSet::start(1);
    let client = patient(Client::builder(set.url()).replicas(1));
    cycle(&client, "a").await;

    cut_replication(set.primary(), &set.replicas()[0]);
    assert_unavailable(&client, "a", "0 of 1 replicas").await;
    await_gone(set.primary(), "lock:a").await;

    restore_replication(&set.replicas()[0]);
    drop(hold(&client, "a").await);
}

#[tokio::test]
async fn by_default_a_replica_that_has_left_is_not_waited_for() {
    let set = ReplicaSet::start(2);
    let client = open(set.url());
    add_documented_user(set.primary());
    set.primary().run(("ACL", "SETUSER", "locks", "-info"));
    let blind = Client::open(with_login(&set.url(), "locks:PASSWORD")).unwrap();
    for replica in set.replicas() {
        cycle(&client, "a").await;
        hold(&blind, "b").await.release().await.unwrap();
        replica.kill();
    }
    cycle(&client, "a").await;
    drop(hold(&blind, "b").await);
}

#[tokio::test]
async fn a_replica_that_joins_later_is_waited_for() {
    let (primary, replica) = (Server::start(), Server::start());
    let proxy = Proxy::start(primary.addr());
    let client = open(proxy.url());
    client.check().await.unwrap();
    cycle(&client, "a").await;

    replica.run(("REPLICAOF", "127.0.0.1", primary.port()));
    eventually("each grant is confirmed", async || {
        let before = proxy.count("WAIT");
        for _ in 0..5 {
            cycle(&client, "a").await;
        }
        proxy.count("WAIT") - before >= 5
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_comes_back_is_waited_for_by_the_very_next_grant() {
    for replicas in [1, 2] {
        let set = ReplicaSet::start(replicas);
        let (client, last) = (open(set.url()), set.replicas().last().unwrap());
        cycle(&client, "a").await;
        cut_replication(set.primary(), last);
        cycle(&client, "a").await;

        restore_under_load(set.primary(), last, &client).await;
        assert!(waits_for(last, &client).await, "of {replicas}");
    }
}

#[tokio::test]
async fn a_batch_shares_one_wait() {
    let set = ReplicaSet::start(1);
    let proxy = Proxy::start(set.primary().addr());
    let client = open(proxy.url());
    let keys: Vec<_> = (0..1000).map(|key| key.to_string()).collect();
    let guards = join_all(keys.iter().map(|key| hold(&client, key))).await;
    assert!(
        keys.iter()
            .step_by(50)
            .all(|key| set.replicas()[0].exists(&format!("lock:{key}")))
    );
    let waits = proxy.count("WAIT");
    assert!(waits < guards.len() / 10, "{waits} WAITs");
}

use std::time::Duration;

use lock_runtime::Client;
use lock_tests::{PATIENCE, Proxy, ReplicaSet, Server, eventually, eventually_blocking};

use crate::support::{assert_unavailable, cycle, hold, hold_briefly, open, outlive_lease};

/// After this long without a request, a connection is checked before it is used.
const QUIET: Duration = Duration::from_millis(1100);

#[tokio::test]
async fn the_client_follows_an_address_to_the_new_primary() {
    let set = ReplicaSet::start(1);
    let (old, new) = (set.primary(), &set.replicas()[0]);
    let endpoint = Proxy::start(old.addr());
    let client = open(endpoint.url());
    let guard = hold_briefly(&client, "held").await;

    endpoint.repoint(new.addr());
    new.run(("REPLICAOF", "NO", "ONE"));
    old.run(("REPLICAOF", "127.0.0.1", new.port()));

    let other = hold(&client, "other").await;
    assert!(new.exists("lock:other") && other.token() > guard.token());
    outlive_lease(&guard).await;
    guard.release().await.unwrap();
    assert!(!new.exists("lock:held"));
}

#[tokio::test]
async fn a_restart_is_noticed_before_the_next_renewal() {
    let server = Server::start();
    let builder = Client::builder(server.url()).restart_delay(Duration::ZERO);
    let client = builder.build().unwrap();
    let lease = lock_runtime::Lease::Renewed(PATIENCE * 10);
    let guard = client.lock("a").lease(lease).acquire().await.unwrap();
    server.restart();
    tokio::time::timeout(PATIENCE, guard.lost()).await.unwrap();
    drop(hold(&client, "b").await);
}

#[tokio::test]
async fn a_silent_connection_is_replaced_in_time_to_renew() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let guard = hold_briefly(&open(proxy.url()), "a").await;
    outlive_lease(&guard).await;
    proxy.silence_open_connections();
    outlive_lease(&guard).await;
}

#[tokio::test]
async fn a_connection_that_timed_out_is_not_used_again() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let client = Client::builder(proxy.url())
        .timeout(Duration::from_secs(1))
        .build()
        .unwrap();
    hold(&client, "a").await.release().await.unwrap();
    proxy.silence_open_connections();
    assert_unavailable(&client, "b", "no answer").await;
    drop(hold(&client, "c").await);
}

#[tokio::test]
async fn a_dropped_client_closes_its_connections() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let client = open(proxy.url());
    cycle(&client, "a").await;
    let published = proxy.count("PUBLISH");
    let guard = hold(&open(server.url()), "a").await;
    let waiter = tokio::spawn(client.lock("a").wait(PATIENCE).acquire());
    eventually("the waiter subscribes", async || {
        proxy.count("PUBLISH") > published + 3
    })
    .await;
    guard.release().await.unwrap();
    drop((waiter.await.unwrap().unwrap(), client));
    eventually("the connections close", async || {
        proxy.open_connections() == 0
    })
    .await;
}

#[tokio::test]
async fn a_lock_is_renewed_on_a_server_that_takes_no_more_clients() {
    let server = Server::start();
    let mut admin = server.connect().unwrap();
    let mut limit_clients = |count: u32| {
        let command = redis::cmd("CONFIG")
            .arg(("SET", "maxclients", count))
            .take();
        command.exec(&mut admin).unwrap();
    };
    let client = open(server.url());
    let guard = hold_briefly(&client, "a").await;
    limit_clients(1);
    outlive_lease(&guard).await;
    guard.release().await.unwrap();

    // The same holds after the server has closed the idle connections.
    limit_clients(100);
    server.run(("CLIENT", "KILL", "USER", "default"));
    tokio::time::sleep(QUIET).await;
    let guard = hold_briefly(&client, "a").await;
    limit_clients(1);
    outlive_lease(&guard).await;
}

#[tokio::test]
async fn one_attempt_is_enough_after_an_idle_connection_was_cut_silently() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let client = open(proxy.url());
    cycle(&client, "a").await;
    assert_eq!(client.list("").await, Ok(Vec::new()));
    proxy.silence_open_connections();
    tokio::time::sleep(QUIET).await;
    tokio::join!(cycle(&client, "a"), cycle(&client, "b"));
    assert_eq!(client.list("").await, Ok(Vec::new()));
}

#[test]
fn one_attempt_is_enough_after_the_server_hung_up_on_a_runtime_that_was_not_running() {
    let server = Server::with_args(&["--timeout", "1"]);
    let client = open(server.url());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    runtime.block_on(cycle(&client, "a"));
    eventually_blocking("the server hangs up", || {
        let clients: String = server.query(("CLIENT", "LIST"));
        !clients.contains("user=default")
    });
    runtime.block_on(cycle(&client, "a"));
}

#[tokio::test]
async fn a_sound_connection_is_kept_through_a_pause() {
    let server = Server::start();
    let client = open(server.url());
    let lock_connections = || {
        let clients: String = server.query(("CLIENT", "LIST"));
        let carries_locks = |line: &&str| line.contains("cmd=eval") || line.contains("cmd=exists");
        let ours = clients.lines().filter(carries_locks);
        let ids = ours.map(|line| line.split(' ').next().unwrap().to_owned());
        ids.collect::<Vec<_>>()
    };
    cycle(&client, "a").await;
    let before = lock_connections();
    assert_ne!(before.len(), 0);
    tokio::time::sleep(QUIET).await;
    cycle(&client, "a").await;
    assert!(lock_connections().iter().all(|id| before.contains(id)));
}

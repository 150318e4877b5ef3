//! Each error is provoked on a real server, and must reach the caller by name.

use std::thread;

use lock_tests::locks::Ask;
use lock_tests::{Proxy, Server, eventually};

use crate::support::{
    assert_unavailable, cycle, hold, hold_briefly, open, outlive_lease, restricted,
};

#[tokio::test]
async fn a_full_server_refuses_new_locks_and_still_renews_and_releases() {
    let server = Server::start();
    let client = open(server.url());
    let (guard, brief) = (hold_briefly(&client, "a").await, hold(&client, "f").await);
    server.run(("CONFIG", "SET", "maxmemory", 1));
    server.run(("SCRIPT", "FLUSH"));
    brief.release().await.unwrap();
    assert!(!server.exists("lock:f"));

    assert!(assert_unavailable(&client, "b", "OOM").await.is_retryable());
    for request in [
        client.lock("c").read(),
        client.lock("d").write(),
        client.lock("e").max_holders(2),
    ] {
        assert!(
            request
                .attempt()
                .await
                .unwrap_err()
                .to_string()
                .contains("OOM")
        );
    }
    outlive_lease(&guard).await;
    guard.release().await.unwrap();
    assert!(!server.exists("lock:a") && !server.exists("lock:b"));
}

#[tokio::test]
async fn busy() {
    let server = Server::with_args(&["--lua-time-limit", "10"]);
    let connected = open(server.url());
    cycle(&connected, "a").await;
    let mut hog = server.connect().unwrap();
    let hog = thread::spawn(move || {
        redis::cmd("EVAL")
            .arg(("while true do end", 0))
            .exec(&mut hog)
    });
    eventually("the script hogs the server", async || {
        server.try_query::<()>("PING").is_err()
    })
    .await;

    for client in [&connected, &open(server.url())] {
        assert!(assert_unavailable(client, "a", "BUSY").await.is_retryable());
    }
    server.run(("SCRIPT", "KILL"));
    hog.join().unwrap().unwrap_err();
    cycle(&connected, "a").await;
}

#[tokio::test]
async fn loading() {
    // While it loads, a server answers once for each 2 MB that it has read.
    let server = Server::with_args(&["--key-load-delay", "100000"]);
    let source = Server::with_args(&["--rdbcompression", "no"]);
    for key in 0..64 {
        source.run(("SETRANGE", key, 1 << 20, "x"));
    }
    let client = open(server.url());
    cycle(&client, "a").await;
    // Copying another server's data is the one way to load that needs no restart.
    server.run(("REPLICAOF", "127.0.0.1", source.port()));
    eventually("the server loads", async || {
        server.info("loading") == Some(1)
    })
    .await;

    assert!(
        assert_unavailable(&client, "a", "LOADING")
            .await
            .is_retryable()
    );
}

#[tokio::test]
async fn read_only() {
    let (server, primary) = (Server::start(), lock_tests::Port::reserve());
    let (client, rival) = (open(server.url()), open(server.url()));
    let _guard = hold(&rival, "held").await;
    cycle(&client, "a").await;
    server.run(("REPLICAOF", "127.0.0.1", primary.number()));

    for key in ["held", "free"] {
        assert!(
            assert_unavailable(&client, key, "READONLY")
                .await
                .is_retryable()
        );
    }
}

#[tokio::test]
async fn too_few_replicas_to_write() {
    let server = Server::with_args(&["--min-replicas-to-write", "1"]);
    // Redis 6.2 does not apply the limit to scripts.
    let proxy = Proxy::start(server.addr());
    proxy.rewrite(|request| {
        if request[0] == b"EVALSHA" {
            *request = vec![b"DEL".into(), b"a".into()];
        }
    });
    assert_unavailable(&open(proxy.url()), "a", "NOREPLICAS").await;
}

#[tokio::test]
async fn unable_to_save() {
    let server = Server::with_args(&["--save", "3600", "1", "--dbfilename", "taken"]);
    std::fs::create_dir(server.socket_path().with_file_name("taken")).unwrap();
    server.run("BGSAVE");
    eventually("the save fails", async || {
        server.try_query::<()>(("DEL", "x")).is_err()
    })
    .await;
    assert_unavailable(&open(server.url()), "a", "MISCONF").await;
}

#[tokio::test]
async fn a_missing_right_inside_or_outside_a_script() {
    for right in ["-evalsha", "-hset"] {
        let server = Server::start();
        let error = assert_unavailable(&restricted(&server, &[right]), "a", "NOPERM").await;
        assert!(!error.is_retryable());
    }
}

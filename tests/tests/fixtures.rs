//! The fixtures do what the other suites rely on.

use std::time::{Duration, Instant};

use lock_tests::{Certificates, Cluster, Options, Proxy, Sentinel, Server, eventually_blocking};
use redis::{Connection, RedisResult};

fn connect(proxy: &Proxy) -> Connection {
    let client = redis::Client::open(proxy.url()).unwrap();
    client.get_connection().unwrap()
}

fn incr(connection: &mut Connection) -> RedisResult<u32> {
    redis::cmd("INCR").arg("counter").query(connection)
}

#[test]
fn a_server_restarts_empty_on_the_same_port() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    assert_eq!(incr(&mut connect(&proxy)).unwrap(), 1);
    server.pause();
    assert!(!server.is_up());
    server.restart();
    assert_eq!(incr(&mut connect(&proxy)).unwrap(), 1);
}

#[test]
fn a_tls_server_refuses_plain_text() {
    let server = Server::start_with(&Options::default().tls(&Certificates::generate()));
    let plain = redis::Client::open(format!("redis://{}", server.addr())).unwrap();
    assert!(
        plain
            .get_connection()
            .and_then(|mut c| incr(&mut c))
            .is_err()
    );
}

#[test]
fn the_proxy_delays_loses_and_holds() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let counter = || server.query::<u32>(("GET", "counter"));

    let mut connection = connect(&proxy);
    proxy.delay(Duration::from_millis(20));
    let start = Instant::now();
    incr(&mut connection).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(40));

    proxy.lose_reply_to("counter");
    assert!(incr(&mut connection).is_err());
    assert_eq!(counter(), 2);

    let mut connection = connect(&proxy);
    let impatient = Some(Duration::from_millis(100));
    connection.set_read_timeout(impatient).unwrap();
    proxy.hold_requests();
    assert!(incr(&mut connection).is_err());
    drop(connection);
    assert_eq!(counter(), 2);
    proxy.heal();
    eventually_blocking("the held request arrives", || counter() == 3);
    assert_eq!(proxy.count("INCR"), 3);
    eventually_blocking("connections close", || proxy.open_connections() == 0);
}

#[test]
fn the_proxy_breaks_pub_sub() {
    let server = Server::start();
    let proxy = Proxy::start(server.addr());
    let mut connection = connect(&proxy);
    let mut subscriber = connection.as_pubsub();
    proxy.swallow_messages();
    subscriber.subscribe("news").unwrap();
    server.run(("PUBLISH", "news", "swallowed"));
    subscriber.ping::<()>().unwrap();
    proxy.heal();
    server.run(("PUBLISH", "news", "delivered"));
    let message = subscriber.get_message().unwrap();
    assert_eq!(message.get_payload_bytes(), b"delivered");

    proxy.refuse_subscribe();
    let answer = redis::cmd("SUBSCRIBE").arg("x").exec(&mut connect(&proxy));
    assert!(answer.is_err());
}

#[test]
fn sentinel_fails_over() {
    let sentinel = Sentinel::start(1);
    sentinel.primary().run(("SET", "key", 1));
    let new = sentinel.fail_over();
    assert_eq!(new.port(), sentinel.nodes[1].port());
    assert!(new.is_primary() && new.exists("key"));
}

#[test]
fn a_cluster_moves_a_slot_and_fails_over() {
    let cluster = Cluster::start(1);
    let from = cluster.owner("key");
    from.run(("SET", "key", 1));
    let to = cluster.primaries().find(|node| node.port() != from.port());
    let to = to.unwrap();
    cluster.move_slot(cluster.slot("key"), to);
    assert!(to.exists("key"));

    let successor = cluster.fail_over(to);
    cluster.await_settled();
    assert_eq!(cluster.owner("key").port(), successor.port());
    assert!(successor.exists("key"));
}

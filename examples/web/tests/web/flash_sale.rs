use std::collections::BTreeMap;

use axum::http::Method;
use futures_util::future::join_all;
use lock_tests::Server;
use rusqlite::Connection;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::support::{Service, hold, request, until_asked_for_a_lock};

const PROGRAM: &str = env!("CARGO_BIN_EXE_flash-sale");
const ORDERS: usize = 2000;

/// Many systems start a process with room for 1,024 sockets or fewer. Children inherit the change.
fn allow_many_sockets() {
    let mut limit = getrlimit(Resource::Nofile);
    let needed = Some(4 * ORDERS as u64);
    if limit.current.is_some() && limit.current < needed {
        limit.current = needed.min(limit.maximum.or(needed));
        setrlimit(Resource::Nofile, limit).unwrap();
    }
}

async fn two_copies_sell_exactly_the_stock(stripes: &str) {
    allow_many_sockets();
    let (redis, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let database = directory.path().join("sale.sqlite");
    let settings = [
        ("DATABASE", database.to_str().unwrap()),
        ("STRIPES", stripes),
    ];
    let copies = [(); 2].map(|()| Service::start(PROGRAM, &redis, &settings));

    let order = |buyer: usize| copies[buyer % 2].post(&format!("/products/1/buyers/{buyer}"));
    let mut statuses = BTreeMap::new();
    for (status, _) in join_all((0..ORDERS).map(order)).await {
        *statuses.entry(status).or_insert(0) += 1;
    }
    assert_eq!(statuses, BTreeMap::from([(201, 100), (410, ORDERS - 100)]));

    let database = Connection::open(database).unwrap();
    let number = |sql| {
        database
            .query_one(sql, [], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    assert_eq!(number("SELECT count(*) FROM orders"), 100);
    assert_eq!(number("SELECT count(DISTINCT buyer) FROM orders"), 100);
    assert_eq!(number("SELECT max(units) FROM stock"), 0);
    assert_eq!(number("SELECT count(*) FROM stock").to_string(), stripes);
}

#[tokio::test]
async fn two_thousand_orders_at_once_buy_exactly_one_hundred_items() {
    two_copies_sell_exactly_the_stock("1").await;
    // In turn, so that there are never more sockets than one sale needs.
    two_copies_sell_exactly_the_stock("3").await;
}

#[tokio::test]
async fn one_buyer_can_empty_every_stripe() {
    let redis = Server::start();
    let sale = Service::start(PROGRAM, &redis, &[("UNITS", "5"), ("STRIPES", "4")]);
    for expected in [201, 201, 201, 201, 201, 410] {
        assert_eq!(sale.post("/products/1/buyers/7").await.0, expected);
    }
    assert_eq!(sale.post("/products/2/buyers/7").await.0, 404);
}

#[tokio::test]
async fn metrics_name_the_template_and_never_the_key() {
    let redis = Server::start();
    let sale = Service::start(PROGRAM, &redis, &[]);
    sale.post("/products/1/buyers/7").await;
    sale.post("/products/2/buyers/7").await;
    let url = format!("http://{}/metrics", sale.address);
    let (_, metrics) = request(Method::GET, &url).await.unwrap();
    let waits = r#"redis_lock_wait_seconds_count{lock_name="stock:{sku}"} 2"#;
    assert!(
        metrics.contains(waits) && !metrics.contains("stock:1"),
        "{metrics}"
    );
}

#[tokio::test]
async fn sigterm_turns_a_waiting_order_away_and_ends_the_process() {
    let redis = Server::start();
    let sale = Service::start(PROGRAM, &redis, &[]);
    let _held = hold(&redis, "stock:1").await;
    let order = tokio::spawn(sale.post("/products/1/buyers/7"));
    until_asked_for_a_lock(&redis).await;

    sale.process.terminate();
    assert_eq!(order.await.unwrap().0, 503);
    assert!(sale.process.wait().success());
}

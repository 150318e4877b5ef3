use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use lock_tests::{PATIENCE, Server};

use crate::support::Service;

const PROGRAM: &str = env!("CARGO_BIN_EXE_payment");
const PATH: &str = "/orders/7/payment";

/// Leaves the service between the charge and its record, with the handler dropped.
fn hang_up_after_the_charge(service: &Service) {
    let mut client = TcpStream::connect(&service.address).unwrap();
    write!(client, "POST {PATH} HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
    service.process.expect("charged order 7");
    client.shutdown(Shutdown::Write).unwrap();
    // The server closes its side, with no response, once it has dropped the handler.
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_after_a_hang_up_finds_the_payment_recorded() {
    let (redis, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let database = directory.path().join("payments.sqlite");
    let settings = [("DATABASE", database.to_str().unwrap())];
    let [first, second] = [(); 2].map(|()| Service::start(PROGRAM, &redis, &settings));

    hang_up_after_the_charge(&first);
    assert!(redis.exists("lock:payment:7"));
    let retry = tokio::spawn(second.post(PATH));
    first.process.send("");
    first.process.expect("recorded order 7");
    assert_eq!(retry.await.unwrap(), (200, "Already paid.\n".to_owned()));
}

#[test]
fn sigterm_waits_for_a_detached_payment() {
    let redis = Server::start();
    let service = Service::start(PROGRAM, &redis, &[]);
    hang_up_after_the_charge(&service);

    service.process.terminate();
    service.process.expect("shutting down");
    service.process.send("");
    service.process.expect("recorded order 7");
    assert!(service.process.wait().success());
    assert!(!redis.exists("lock:payment:7"));
}

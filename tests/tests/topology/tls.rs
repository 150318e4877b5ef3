//! The tests' build leaves rustls unable to pick a crypto provider, as enabling both of them does.

use std::time::Duration;

use lock_runtime::{Client, ClientBuilder};
use lock_tests::{Certificates, Cluster, Options, PATIENCE, Proxy, Sentinel, Server, eventually};

use crate::support::{assert_invalid, assert_unavailable, cycle, hold, open, patient};

fn trusting(url: &str, certificates: &Certificates) -> ClientBuilder {
    Client::builder(url).tls_ca_pem(&certificates.ca_pem)
}

fn presenting(builder: ClientBuilder, certificates: &Certificates) -> ClientBuilder {
    builder.tls_identity_pem(&certificates.client_cert_pem, &certificates.client_key_pem)
}

#[tokio::test]
#[allow(deprecated, reason = "the call that other crates make")]
async fn tls_works_where_rustls_cannot_pick_a_provider() {
    assert!(std::panic::catch_unwind(rustls::ClientConfig::builder).is_err());
    let certificates = Certificates::generate();
    let options = Options::default()
        .tls(&certificates)
        .config("tls-auth-clients no");
    let server = Server::start_with(&options);
    for url in [
        server.url(),
        format!("valkeys://localhost:{}", server.port()),
    ] {
        cycle(&patient(trusting(&url, &certificates)), "a").await;
    }
}

#[tokio::test]
async fn every_topology_takes_a_private_ca_and_a_client_certificate() {
    let certificates = Certificates::generate();
    let options = Options::default().tls(&certificates);
    let server = Server::start_with(&options);
    let sentinel = Sentinel::start_with(1, &options, &options);
    let cluster = Cluster::start_with(0, &options);
    let both = certificates.client_identity_pem();
    for url in [server.url(), sentinel.url(), cluster.url()] {
        cycle(
            &patient(presenting(trusting(&url, &certificates), &certificates)),
            "a",
        )
        .await;
        cycle(
            &patient(trusting(&url, &certificates).tls_identity_pem(&both, &both)),
            "a",
        )
        .await;
    }
}

#[tokio::test]
async fn a_server_that_cannot_be_verified_is_refused() {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    let server = Server::start_with(&Options::default().tls(&certificates));
    let unnamed = format!("rediss://[::ffff:127.0.0.1]:{}", server.port());
    for builder in [
        Client::builder(server.url()),
        trusting(&server.url(), &strangers),
        trusting(&unnamed, &certificates),
    ] {
        let client = patient(presenting(builder, &certificates));
        assert!(
            !assert_unavailable(&client, "a", "tls_ca_pem")
                .await
                .is_retryable()
        );
    }
}

#[tokio::test]
async fn a_missing_client_certificate_or_a_plain_url_is_explained() {
    let certificates = Certificates::generate();
    let server = Server::start_with(&Options::default().tls(&certificates));
    let anonymous = patient(trusting(&server.url(), &certificates));
    assert_unavailable(&anonymous, "a", "client certificate").await;
    assert_unavailable(
        &open(format!("redis://{}", server.addr())),
        "a",
        "rediss://",
    )
    .await;
}

#[test]
fn bad_tls_options_are_invalid() {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    let builder = || Client::builder("rediss://localhost");
    let chain = &certificates.client_cert_pem;
    assert_invalid(builder().tls_ca_pem("ca.pem").build(), "not its path");
    assert_invalid(
        builder().tls_identity_pem(chain, chain).build(),
        "private key",
    );
    let mismatched = builder().tls_identity_pem(chain, &strangers.client_key_pem);
    assert_invalid(mismatched.build(), "its own key");
    assert_invalid(
        trusting("redis://localhost", &certificates).build(),
        "not encrypted",
    );
}

#[tokio::test]
async fn a_client_whose_certificate_is_refused_does_not_keep_dialling() {
    let certificates = Certificates::generate();
    let options = Options::default()
        .tls(&certificates)
        .config("tls-auth-clients no")
        // A resumed session would not be asked for a certificate.
        .config("tls-session-caching no");
    let server = Server::start_with(&options);
    let proxy = Proxy::start(server.addr());
    let url = format!("rediss://{}", proxy.addr());
    let _guard = hold(&patient(trusting(&server.url(), &certificates)), "a").await;
    let client = patient(trusting(&url, &certificates));
    let _waiter = tokio::spawn(client.lock("a").wait(PATIENCE).acquire());
    eventually("the waiter has probed its subscription", async || {
        server
            .query::<String>(("CLIENT", "LIST"))
            .contains("cmd=publish")
    })
    .await;

    server.run(("CONFIG", "SET", "tls-auth-clients", "yes"));
    let before = proxy.accepted_connections();
    assert_eq!(
        server.query::<usize>(("CLIENT", "KILL", "TYPE", "pubsub")),
        1
    );
    let dials = || proxy.accepted_connections() - before;
    eventually("the client dials again", async || dials() > 0).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    // The backoff allows nine in its first second, and the refusal itself ends them.
    assert!(dials() < 10, "{} dials in a second", dials());
}

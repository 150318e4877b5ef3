//! A real Prometheus scrapes the flash sale and loads the alert rules. `scripts/test-prometheus.sh`
//! fetches Prometheus and runs this.

#[path = "web/support.rs"]
mod support;

use std::fs;
use std::process::Command;

use axum::http::Method;
use lock_tests::{Port, Process, Server, eventually};
use serde_json::{Value, json};

use crate::support::{Service, hold, request};

struct Prometheus {
    _process: Process,
    _directory: tempfile::TempDir,
    port: Port,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let settings = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring/alerts.yml")],
            "scrape_configs": [{ "job_name": "sale", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(directory.path().join("settings.yml"), settings.to_string()).unwrap();
        let process = Process::spawn(
            Command::new("prometheus")
                .current_dir(&directory)
                .args([
                    "--config.file=settings.yml",
                    "--storage.tsdb.path=data",
                    "--log.level=warn",
                ])
                .arg(format!("--web.listen-address={}", port.addr())),
        );
        Self {
            _process: process,
            _directory: directory,
            port,
        }
    }

    /// Waits until the query has a result.
    async fn shows(&self, query: &str) {
        let encoded = serde_urlencoded::to_string([("query", query)]).unwrap();
        let url = format!("http://{}/api/v1/query?{encoded}", self.port.addr());
        eventually(query, async || {
            let Ok((200, body)) = request(Method::GET, &url).await else {
                return false;
            };
            serde_json::from_str::<Value>(&body).unwrap()["data"]["result"][0].is_object()
        })
        .await;
    }
}

#[tokio::test]
async fn prometheus_shows_the_lock_metrics_and_the_rules_read_them() {
    let redis = Server::start();
    let sale = Service::start(env!("CARGO_BIN_EXE_flash-sale"), &redis, &[]);
    for buyer in 0..3 {
        assert_eq!(
            sale.post(&format!("/products/1/buyers/{buyer}")).await.0,
            201
        );
    }
    let prometheus = Prometheus::scraping(&sale.address);
    for query in [
        r#"redis_lock_acquisitions{lock_name="stock:{sku}", outcome="acquired"} == 3"#,
        r#"redis_lock_wait_seconds_bucket{lock_name="stock:{sku}", le="+Inf"} == 3"#,
        r#"redis_lock_hold_seconds_count{lock_name="stock:{sku}"} == 3"#,
        r#"redis_lock_renewals{lock_name="stock:{sku}"}"#,
        r#"redis_lock_renew_failures{lock_name="stock:{sku}"}"#,
        r#"redis_lock_losses{lock_name="stock:{sku}", reason="taken_away"} == 0"#,
    ] {
        prometheus.shows(query).await;
    }

    let held = hold(&redis, "stock:1").await;
    let slow = tokio::spawn(sale.post("/products/1/buyers/9"));
    support::until_asked_for_a_lock(&redis).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    held.release().await.unwrap();
    assert_eq!(slow.await.unwrap().0, 201);
    prometheus
        .shows(r#"ALERTS{alertname="LockWaitsAreSlow", lock_name="stock:{sku}"}"#)
        .await;

    // Prometheus keeps its connection open, which must not hold up a shutdown.
    sale.process.terminate();
    assert!(sale.process.wait().success());
}

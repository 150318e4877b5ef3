//! Serves the lock metrics to Prometheus.

use std::time::Duration;

use axum::routing::{MethodRouter, get};
use metrics_exporter_prometheus::PrometheusBuilder;

/// In seconds. Without buckets the exporter makes summaries, which the alert rules cannot use.
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

pub fn install() -> anyhow::Result<MethodRouter> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    let upkeep = recorder.clone();
    // Keeps samples from piling up while nobody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(get(async move || recorder.render()))
}

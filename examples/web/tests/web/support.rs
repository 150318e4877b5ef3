use std::process::Command;

use axum::body::{self, Body};
use axum::http::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lock_tests::{Process, Server, eventually};

/// A running example.
pub struct Service {
    pub process: Process,
    pub address: String,
}

impl Service {
    pub fn start(program: &str, redis: &Server, settings: &[(&str, &str)]) -> Self {
        let process = Process::spawn(
            Command::new(program)
                .env_clear()
                .env("REDIS_URL", redis.url())
                .env("LISTEN", "127.0.0.1:0")
                .envs(settings.iter().copied()),
        );
        process.expect("Locks are on the server");
        let address = process.expect("listening on http://");
        Self { process, address }
    }

    pub fn post(&self, path: &str) -> impl Future<Output = (u16, String)> + use<> {
        let url = format!("http://{}{path}", self.address);
        async move {
            request(Method::POST, &url)
                .await
                .expect("the service answers")
        }
    }
}

/// The status and the body, over a connection of its own.
pub async fn request(method: Method, url: &str) -> anyhow::Result<(u16, String)> {
    let request = Request::builder()
        .method(method)
        .uri(url)
        .body(Body::empty())?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    read(client.request(request).await?.map(Body::new)).await
}

pub async fn read(response: axum::response::Response) -> anyhow::Result<(u16, String)> {
    let status = response.status().as_u16();
    let bytes = body::to_bytes(response.into_body(), usize::MAX).await?;
    Ok((status, String::from_utf8(bytes.into())?))
}

/// Holds a key, as another copy of the service might.
pub async fn hold(redis: &Server, key: &str) -> lock_runtime::LockGuard {
    let client = lock_runtime::Client::open(redis.url()).unwrap();
    client.lock(key).acquire().await.unwrap()
}

/// Waits for the next script. A waiter sends one several times a second, and a fresh holder none.
pub async fn until_asked_for_a_lock(redis: &Server) {
    let scripts = || redis.calls("evalsha");
    let before = scripts();
    eventually("a waiter asks for the lock", async || scripts() > before).await;
}

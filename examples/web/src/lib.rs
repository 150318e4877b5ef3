//! What the web examples share.

#![expect(
    clippy::missing_errors_doc,
    reason = "each error just ends the example or the request"
)]

mod database;
mod error;
pub mod shop;

use std::str::FromStr;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result};
use tokio::net::TcpListener;

pub use database::Database;
pub use error::AppError;

/// How long running requests get to finish after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

/// An environment variable, or `default` if it is not set.
pub fn setting<T>(name: &str, default: &str) -> Result<T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let text = env::var(name).unwrap_or_else(|_| default.to_owned());
    text.trim()
        .parse()
        .with_context(|| format!("{name} cannot be {text:?}"))
}

/// Sets up logs and locks, and listens on `LISTEN`.
///
/// The future is for the server's graceful shutdown. On SIGTERM or Ctrl-C it shuts the lock client
/// down: waiters fail at once, holders get time to finish, and no key is left behind.
pub async fn start() -> Result<(TcpListener, impl Future<Output = ()>)> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    lock_examples::init_locks()?;
    let (client, stop) = (lock_runtime::client()?, lock_examples::stop_signal()?);
    let address: String = setting("LISTEN", "127.0.0.1:3000")?;
    let listener = TcpListener::bind(&address)
        .await
        .with_context(|| format!("cannot listen on {address}; set LISTEN"))?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok((listener, async move {
        stop.await;
        println!("shutting down");
        client.shutdown(GRACE).await;
    }))
}

/// [`start`], for an axum application.
pub async fn serve(app: axum::Router) -> Result<()> {
    let (listener, shutdown) = start().await?;
    Ok(axum::serve(listener, app)
        .with_graceful_shutdown(shutdown)
        .await?)
}

//! The start-up and shutdown that the examples share.

use std::{env, io};

/// Sets the global client, and says where its locks are. Returns whether other processes see them.
///
/// Falling back to memory suits a demo. A real service should refuse to start without its URL.
///
/// # Errors
///
/// If `REDIS_URL` is not a valid URL.
pub fn init_locks() -> anyhow::Result<bool> {
    let url = env::var("REDIS_URL").unwrap_or_default();
    let is_shared = !url.trim().is_empty();
    if is_shared {
        lock_runtime::init(url)?;
        println!("Locks are on the server in REDIS_URL.");
    } else {
        lock_runtime::init("memory://")?;
        println!("Locks are on memory://, private to this process. Set REDIS_URL to share them.");
    }
    Ok(is_shared)
}

/// Listens for SIGTERM and Ctrl-C from this call on. The future waits for one.
///
/// # Errors
///
/// If signals cannot be handled.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_close()?, ctrl_c()?)
    };
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::Connection;

/// The SQLite file in `DATABASE`, which several processes can share, or else one in memory.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(schema: &str) -> Result<Self> {
        let path: PathBuf = crate::setting("DATABASE", ":memory:")?;
        let connection = Connection::open(&path).context("cannot open DATABASE")?;
        connection.pragma_update(None, "journal_mode", "wal")?;
        connection.pragma_update(None, "synchronous", "normal")?;
        connection.execute_batch(schema)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Runs off the async threads. Like any query that has been sent, it goes on if its caller is
    /// dropped, and so may land after the caller's lock has ended.
    pub async fn run<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = Arc::clone(&self.0);
        Ok(tokio::task::spawn_blocking(move || query(&mut connection.lock())).await??)
    }
}

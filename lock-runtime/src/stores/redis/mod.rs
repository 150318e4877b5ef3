//! Locks on Redis or Valkey.
//!
//! Each request becomes an [`operation`]. A [`batcher`] gathers those that are ready, and [`packing`]
//! sorts them into batches that have a [`batch_key`] in common. One of the [`scripts`] performs each
//! [`batch`], unless it is a [`plain_release`], on the server that the [`topology`] finds. Waiters hear
//! of changes through [`wakeups`].

mod admin;
mod batch;
mod batch_key;
mod batcher;
mod check;
mod lasting_errors;
mod listing;
mod names;
mod notices;
mod operation;
mod packing;
mod plain_release;
mod redisson_waits;
mod round_trip;
mod scripts;
mod server;
mod session;
pub(crate) mod topology;
mod wakeups;
mod wire;

use std::num::NonZeroU64;
use std::sync::Arc;

use crate::env::background;
use crate::store::{
    Admin, Attempt, Finding, Identity, Key, LockInfo, Release, Renewal, Reply, Store, StoreError,
    Verdict, requested,
};
use batcher::Batchers;
use check::Checkup;
use operation::Operation;
use server::Server;
use session::Session;
use topology::Topology;

pub(crate) struct RedisStore {
    batchers: Arc<Batchers>,
    /// Used on the background thread only.
    admin: Arc<Session>,
    checkup: Checkup,
}

impl RedisStore {
    pub fn new(topology: Arc<Topology>, prefix: &str, identity: &Arc<Identity>) -> Self {
        let checkup = Checkup::new(Arc::clone(&topology));
        let server = Server::new(topology, prefix, identity);
        Self {
            batchers: Batchers::new(&server),
            admin: Session::new(&server),
            checkup,
        }
    }

    fn in_background<T, F>(&self, request: impl FnOnce(Arc<Session>) -> F) -> Reply<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let request = request(Arc::clone(&self.admin));
        requested(async move {
            let mut task = background::spawn_owned(request);
            let answer = task.join_next().await.and_then(Result::ok);
            answer.unwrap_or_else(|| Err(interrupted()))
        })
    }
}

fn interrupted() -> StoreError {
    StoreError::transient("the runtime that sent the request has stopped").after_sending()
}

impl Store for RedisStore {
    fn acquire(&self, attempt: Attempt) -> Reply<Verdict> {
        self.checkup.warn_once();
        (self.batchers).perform(|responder| Operation::Acquire(attempt, responder, None))
    }

    fn renew(&self, renewal: Renewal) -> Reply<bool> {
        (self.batchers).perform(|responder| Operation::Renew(renewal, responder))
    }

    fn release(&self, release: Release) -> Reply<bool> {
        (self.batchers).perform(|responder| Operation::Release(release, responder))
    }

    fn server_id(&self) -> Option<NonZeroU64> {
        self.admin.server.topology.server_id()
    }
}

impl Admin for RedisStore {
    fn inspect(&self, key: Key) -> Reply<Option<LockInfo>> {
        self.in_background(|session| async move { session.inspect(&key).await })
    }

    fn list(&self, start: String) -> Reply<Vec<LockInfo>> {
        self.in_background(|session| async move { session.list(&start).await })
    }

    fn force_release(&self, lock: LockInfo) -> Reply<bool> {
        self.in_background(|session| async move { session.force_release(&lock).await })
    }

    fn clear_done(&self, key: Key) -> Reply<bool> {
        self.in_background(|session| async move { session.clear_done(&key).await })
    }

    fn check(&self) -> Reply<Vec<Finding>> {
        self.in_background(|_| self.checkup.findings())
    }
}

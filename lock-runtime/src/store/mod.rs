//! The contract between the engine and whatever keeps the locks.
//!
//! A store answers single requests. Waiting, renewing and retrying are the engine's.
//!
//! # Laws
//!
//! 1. **A grant excludes.** It lasts for its `ttl`, counted from some time after the attempt was
//!    sent. No conflicting grant begins before that ends or it is released.
//! 2. **Stamps rise.** An exclusive grant's stamp is above that of every earlier exclusive grant of
//!    the key, and above every `min_stamp` that a renewal of the key has confirmed.
//! 3. **A renewal never creates a hold.** Neither it nor a repeated attempt shortens or ends one.
//! 4. **A release is final, and may be repeated.** It touches no other acquisition. After one with
//!    `tombstone`, a late attempt is refused. Its done marker is written once, so a repeat does not
//!    bring back one that was cleared, and it never shortens another's.
//! 5. **A reply sends nothing until it is polled,** and ends within the client's timeout while the
//!    runtime that first polled it runs. If it is dropped, or fails with `may_have_run`, the request
//!    may still take effect. An outage is an error, never a refusal.
//! 6. **Signals are hints.** Attempts alone give the same results, later.
//! 7. **Nothing stays for good.** A hold ends with its `ttl`, and a place in a queue a second after
//!    its last attempt. A refusal without `queue`, and `Done`, add nothing to release.
//! 8. **A takeover is one step.** It replaces the holder that it names, ahead of any waiter, and the
//!    lock then lasts for its `ttl`, even if that is shorter. It never takes a free lock.
//! 9. **A marker has one value.** A release whose hold is gone leaves a marker's value as it is, and
//!    stores its own only if nobody holds the lock. Otherwise it stores an empty one, which tells a
//!    quorum to look on other nodes, and which a later release may replace.

mod error;
mod failure;
mod report;
mod request;
mod signals;

use std::future::{self, Ready};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use futures_util::future::{BoxFuture, Either};

pub(crate) use crate::rules::spec::Kind;
use crate::rules::spec::LockSpec;
pub(crate) use error::{Severity, StoreError};
pub(crate) use failure::Failure;
pub use report::{Finding, Holder, LockInfo, Topic};
pub(crate) use request::{
    Acquisition, Attempt, BRIEF_HOLD, Details, Key, QUEUE_TTL, Refusal, Release, Renewal,
    TOMBSTONE_TTL, Takeover, TicketFate, Verdict, Who,
};
pub(crate) use signals::{Alarm, Listener, Signals};

/// How many renewals the watchdog asks for together, which a store should send together.
pub(crate) const RENEWALS_PER_BATCH: usize = 512;

/// A store's answer: given on the spot, or by a request that is sent when the reply is first polled.
pub(crate) type Reply<T> =
    Either<Ready<Result<T, StoreError>>, BoxFuture<'static, Result<T, StoreError>>>;

pub(crate) fn answered<T>(answer: Result<T, StoreError>) -> Reply<T> {
    Either::Left(future::ready(answer))
}

pub(crate) fn requested<T>(
    request: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Reply<T> {
    Either::Right(Box::pin(request))
}

pub(crate) trait Store: Admin + Send + Sync {
    /// Refuses a sort of lock that this store cannot keep.
    fn supports(&self, _spec: LockSpec) -> Result<(), StoreError> {
        Ok(())
    }

    fn acquire(&self, attempt: Attempt) -> Reply<Verdict>;

    /// Answers whether the acquisition still holds its lock.
    fn renew(&self, renewal: Renewal) -> Reply<bool>;

    /// Gives up a hold or a place in the queue, and answers whether it was a hold.
    fn release(&self, release: Release) -> Reply<bool>;

    /// Completes once the store has finished what it goes on with after answering a release.
    fn flush(&self) -> Reply<()> {
        answered(Ok(()))
    }

    /// Names the running server that answered last, if that is known. Two addresses with one name
    /// are one server.
    fn server_id(&self) -> Option<NonZeroU64> {
        None
    }
}

/// What someone on call asks of a store.
pub(crate) trait Admin {
    fn inspect(&self, key: Key) -> Reply<Option<LockInfo>>;

    /// The held locks whose name starts with `start`. The timeout applies to each step of the scan.
    fn list(&self, start: String) -> Reply<Vec<LockInfo>>;

    /// Removes those of the lock's holders that are still there, and answers whether any was.
    fn force_release(&self, lock: LockInfo) -> Reply<bool>;

    /// Answers whether there was a marker.
    fn clear_done(&self, key: Key) -> Reply<bool>;

    fn check(&self) -> Reply<Vec<Finding>>;
}

pub(crate) type SharedStore = Arc<dyn Store>;

/// How a client appears to others, and where its store delivers signals.
pub(crate) struct Identity {
    /// Random. With an [`Acquisition`]'s id, it names that acquisition across all processes.
    pub id: u64,
    pub label: String,
    pub signals: Signals,
    last_number: CachePadded<AtomicU64>,
}

impl Identity {
    pub fn new(id: u64, label: String) -> Arc<Self> {
        Arc::new(Self {
            id,
            label,
            signals: Signals::default(),
            last_number: CachePadded::default(),
        })
    }

    /// Higher at each call.
    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }
}

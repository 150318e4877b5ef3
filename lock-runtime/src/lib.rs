//! Distributed locks on Redis.

#![warn(missing_docs, missing_debug_implementations)]

// What users call.
mod ambient;
mod attribute;
mod body;
mod client;
mod guard;
mod request;
mod segment;
#[cfg(feature = "testing")]
pub mod testing;

// Waiting, renewing and storing, each built on the next.
mod table;

mod watchdog;

mod store;

// Rules and vocabulary that those share.
mod background;
mod backoff;
mod blocking;
mod caller;
mod class;
mod clock;
mod deadline;
mod error;
mod failure;
mod lease;
mod memory_use;
mod report;
mod telemetry;
mod token;

#[doc(hidden)]
pub use attribute::__private;
pub use attribute::{FromLockError, distributed_lock};
pub use client::global::{client, init, init_with};
pub use client::{Client, ClientBuilder, HoldInfo, Snapshot, WaitInfo};
pub use error::{LockError, LostReason};
pub use guard::LockGuard;
pub use lease::Lease;
pub use report::{Finding, Holder, LockInfo, Topic};
pub use request::LockRequest;
pub use segment::segment;
pub use store::redis::topology::Credentials;

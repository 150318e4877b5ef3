//! Bugs that the checker must catch, planted from outside the library: in the requests as they pass
//! through a proxy, or in the worker.

use lock_tests::Request;
use serde::{Deserialize, Serialize};

use crate::checker::Violation;
use crate::faults::FaultKind;
use crate::history::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bug {
    /// Removing one's own field deletes the key, whoever holds it.
    ReleaseWithoutOwnerCheck,
    /// A key expires in a quarter of the time that its holder counts on.
    EarlyExpiry,
    /// A server that has restarted empty grants at once.
    NoRestartDelay,
    TokenFromClientClock,
    /// The resource takes every write.
    UncheckedWrite,
    WriterOnlyReads,
    ExtraPlace,
    UnfairQueue,
    NoDoneMarker,
    /// An acquire with no time to wait waits for seconds.
    IgnoredWait,
    LeakedGuard,
    /// PostgreSQL keeps the locks in tables that a crash empties.
    UnloggedTables,
}

impl Bug {
    /// The roles in which it shows.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::EarlyExpiry | Self::NoRestartDelay => &[Role::Long],
            Self::WriterOnlyReads => &[Role::Read, Role::Write],
            Self::ExtraPlace => &[Role::Semaphore],
            Self::UnfairQueue | Self::LeakedGuard => &[Role::Fair],
            Self::NoDoneMarker => &[Role::Once],
            Self::UnloggedTables => &[Role::Long, Role::Once],
            _ => &[Role::Hot],
        }
    }

    /// The fault that brings it out.
    pub fn trigger(self) -> FaultKind {
        match self {
            Self::NoRestartDelay => FaultKind::RestartSilently,
            Self::UnloggedTables => FaultKind::RestartServer,
            _ => FaultKind::Calm,
        }
    }

    /// What the checker should make of it.
    pub fn symptom(self) -> Violation {
        match self {
            Self::ReleaseWithoutOwnerCheck
            | Self::EarlyExpiry
            | Self::NoRestartDelay
            | Self::WriterOnlyReads
            | Self::ExtraPlace => Violation::Overlap,
            Self::TokenFromClientClock => Violation::TokenDidNotRise,
            Self::UncheckedWrite => Violation::StaleWrite,
            Self::UnfairQueue => Violation::QueueJumped,
            Self::NoDoneMarker => Violation::RanAgain,
            Self::UnloggedTables => Violation::MarkerLost,
            Self::IgnoredWait => Violation::OverlongAcquire,
            Self::LeakedGuard => Violation::NoProgress,
        }
    }

    /// Gives each script a `redis.call` that has the bug. The server then never knows a script by
    /// the hash that the client sends, so the client sends the source each time.
    pub fn plant(self, request: &mut Request) {
        let mistake = match self {
            Self::ReleaseWithoutOwnerCheck => {
                "if name == 'HDEL' then return real.call('DEL', key) end"
            }
            Self::EarlyExpiry => {
                "if name == 'PEXPIRE' then return real.call(name, key, math.ceil((...) / 4)) end"
            }
            _ => return,
        };
        if self == Self::ReleaseWithoutOwnerCheck && request[0] == b"HDEL" {
            *request = vec![b"DEL".into(), request[1].clone()];
        } else if request[0] == b"EVAL" {
            let prelude = format!(
                "local real = redis
                 local function buggy(call) return function(name, ...)
                   local function with(key, ...) {mistake} end
                   return with(...) or call(name, ...)
                 end end
                 local redis = setmetatable(
                   {{call = buggy(real.call), pcall = buggy(real.pcall)}}, {{__index = real}})\n"
            );
            request[1].splice(0..0, prelude.into_bytes());
        }
    }
}

//! What the operations of one script call must have in common. See `lua/context.lua`.

use super::operation::Operation;
use super::plain_release::PLAIN_RELEASES_PER_CALL;
use super::scripts::{ACQUIRE, RELEASE, RENEW};
use super::topology::Script;
use crate::rules::lease::whole_millis;
use crate::store::{Kind, RENEWALS_PER_BATCH};

const MUTEXES_PER_CALL: usize = 128;
const OTHERS_PER_CALL: usize = 48;

/// Keeps a call out of `lua/quick_acquire.lua`, which takes its keys to be distinct.
const REPEATED_KEY: u8 = b'r';

/// Releases go first, so that acquires find their keys free.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum OperationKind {
    PlainRelease,
    Release,
    Acquire,
    Renew,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BatchKey {
    pub slot: u16,
    pub operation: OperationKind,
    pub kind: Kind,
    pub ttl_ms: u64,
    /// Letters, or 0 for those that are not set.
    flags: [u8; 3],
    /// The flag of the operations' [extra](Operation::extra) argument, or 0.
    extra: u8,
    /// For renewals with a `min_stamp`.
    raises_stamp: bool,
}

fn flag(is_set: bool, letter: u8) -> u8 {
    if is_set { letter } else { 0 }
}

impl BatchKey {
    /// `is_repeat` says that an earlier operation that is sent with it acquires the same key.
    pub fn of(operation: &Operation, slot: u16, is_repeat: bool) -> Self {
        let (operation_kind, ttl, flags) = match operation {
            Operation::Acquire(attempt, ..) => {
                let flags = [
                    flag(attempt.queue, b'q'),
                    flag(attempt.unless_done, b'd'),
                    flag(is_repeat, REPEATED_KEY),
                ];
                (OperationKind::Acquire, Some(attempt.ttl), flags)
            }
            Operation::Release(release, _) => {
                let flags = [flag(release.tombstone, b'b'), 0, 0];
                (OperationKind::Release, release.done_for, flags)
            }
            Operation::Renew(renewal, _) => (OperationKind::Renew, Some(renewal.ttl), [0; 3]),
        };
        Self {
            slot,
            operation: operation_kind,
            kind: operation.acquisition().kind,
            ttl_ms: ttl.map_or(0, whole_millis),
            flags,
            extra: operation.extra().map_or(0, |(flag, _)| flag),
            raises_stamp: operation.min_stamp().is_some(),
        }
    }

    /// For a release that [suits](super::plain_release::PlainReleases::suit) plain commands.
    pub fn plain(self) -> Self {
        Self {
            operation: OperationKind::PlainRelease,
            ..self
        }
    }

    /// For the script that follows those commands, which may have removed the holder.
    pub fn after_plain(self, was_held: bool) -> Self {
        Self {
            operation: OperationKind::Release,
            flags: [flag(was_held, b'f'), 0, 0],
            ..self
        }
    }

    pub fn flags(self) -> impl Iterator<Item = u8> {
        self.flags
            .into_iter()
            .chain([self.extra])
            .filter(|&flag| flag != 0)
    }

    pub fn script(self) -> &'static Script {
        match self.operation {
            OperationKind::PlainRelease | OperationKind::Release => &RELEASE,
            OperationKind::Acquire => &ACQUIRE,
            OperationKind::Renew => &RENEW,
        }
    }

    /// Everything does but a release that leaves no done marker, and a renewal that only checks.
    pub fn needs_replicas(self) -> bool {
        self.ttl_ms > 0 || self.raises_stamp
    }

    /// Such a call, if it has one key, gets through even while its slot is being moved.
    pub fn touches_only_its_keys(self) -> bool {
        self.operation == OperationKind::Renew
            && self.kind.is_exclusive()
            && !self.raises_stamp
            && self.extra == 0
    }

    pub fn most_operations(self, is_cluster: bool) -> usize {
        match (self.operation, self.kind) {
            // A check can wait for a slot that is being moved, but a lease cannot.
            _ if is_cluster && self.touches_only_its_keys() && self.ttl_ms > 0 => 1,
            (OperationKind::PlainRelease, _) => PLAIN_RELEASES_PER_CALL,
            (OperationKind::Renew, Kind::Mutex) if self.extra == 0 => RENEWALS_PER_BATCH,
            (_, Kind::Mutex) if !self.flags.contains(&REPEATED_KEY) => MUTEXES_PER_CALL,
            _ => OTHERS_PER_CALL,
        }
    }
}

//! Frees a mutex that nobody else wants with plain commands, which cost far less than a script.
//!
//! `HDEL` removes the holder, `PUBLISH` wakes Redisson, and `EXISTS` then looks for our waiters. Whoever
//! comes after the `HDEL` finds the lock free, and whoever came before is seen. If anyone is, or a
//! command fails, the release script follows. That costs a round trip, so a key that was contended
//! lately goes straight to the script.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::names::{Names, REDISSON_CHANNELS, Text, derived};
use super::operation::Operation;
use super::topology::{Sharding, error_text, explain, is_refusal};
use super::wire::{Cmd, ServerError, Value};
use crate::store::{BRIEF_HOLD, Kind, Severity};

/// One `EXISTS` serves this many. More would send more innocent releases on to the script.
pub(super) const PLAIN_RELEASES_PER_CALL: usize = 16;

/// A waiter asks at least every 300 ms, so this outlasts its wait and a brief hold after it.
const CONTENDED_FOR: Duration = BRIEF_HOLD.saturating_mul(2);

/// After an ACL or a proxy has turned one of the commands away, none is tried for this long.
const REFUSED_FOR: Duration = Duration::from_secs(10);

/// Many more keys than this cannot be remembered as contended at once.
const PLACES: usize = 1024;

/// Decides which releases are plain. A wrong guess costs only time.
pub(super) struct PlainReleases(Mutex<Hints>);

struct Hints {
    /// The hash of a contended key and until when it counts, at a place that the hash picks.
    contended: Box<[(u64, Instant)]>,
    refused_until: Instant,
}

/// What the plain commands did about one release.
pub(super) enum Progress {
    Released,
    /// Whatever ended the hold has seen to the waiters, or else their timers do.
    WasGone,
    NeedsScript {
        /// The holder has been removed, or may have been.
        was_held: bool,
    },
}

impl PlainReleases {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Mutex::new(Hints {
            contended: vec![(0, now); PLACES].into(),
            refused_until: now,
        }))
    }

    pub fn suit(&self, operation: &Operation, sharding: Sharding, now: Instant) -> bool {
        let Operation::Release(release, _) = operation else {
            return false;
        };
        let leaves_nothing =
            !release.tombstone && release.done_for.is_none() && release.ticket.is_none();
        release.is_brief
            && leaves_nothing
            && release.acquisition.kind == Kind::Mutex
            // A proxy that shards may send each command to another server.
            && matches!(sharding, Sharding::OneServer | Sharding::Cluster)
            && !self.is_discouraged(operation.key(), now)
    }

    fn is_discouraged(&self, key: &str, now: Instant) -> bool {
        let ((hash, place), hints) = (locate(key), self.0.lock());
        let (contended, until) = hints.contended[place];
        now < hints.refused_until || contended == hash && now < until
    }

    pub fn note_contention(&self, key: &str) {
        let (hash, place) = locate(key);
        self.0.lock().contended[place] = (hash, Instant::now() + CONTENDED_FOR);
    }

    /// Reads the replies to [`commands`] for this many releases.
    pub fn read(&self, replies: &[Value], count: usize) -> Vec<Progress> {
        let (waiters, of_releases) = replies.split_last().unwrap_or((&Value::Nil, &[]));
        let nobody_waits = self.number(waiters) == Some(0);
        let progress = |replies: &[Value]| {
            let removed = self.number(&replies[0]);
            let reached = replies.get(1).map_or(Some(0), |reply| self.number(reply));
            // Redis 6.2 has no sharded channels, and odd braces can put one in another slot.
            let is_heard = reached != Some(0) || matches!(replies.get(2), Some(Value::Int(1..)));
            match &replies[0] {
                Value::Int(0) => Progress::WasGone,
                Value::ServerError(error) if error.code() == "WRONGTYPE" => Progress::WasGone,
                Value::ServerError(error) => Progress::NeedsScript {
                    was_held: may_have_run(error),
                },
                _ if removed.is_some() && nobody_waits && !is_heard => Progress::Released,
                _ => Progress::NeedsScript { was_held: true },
            }
        };
        let each = of_releases.chunks(of_releases.len() / count);
        each.map(progress).collect()
    }

    /// Also takes note of a refusal.
    fn number(&self, reply: &Value) -> Option<i64> {
        match reply {
            Value::Int(number) => return Some(*number),
            Value::ServerError(error) if is_refusal(error) => {
                self.0.lock().refused_until = Instant::now() + REFUSED_FOR;
            }
            _ => {}
        }
        None
    }
}

/// A key's hash, and its place among the contended ones.
fn locate(key: &str) -> (u64, usize) {
    let hash = FixedState::default().hash_one(key);
    let [low, high, ..] = hash.to_le_bytes();
    (hash, usize::from(u16::from_le_bytes([low, high])) % PLACES)
}

/// A proxy can answer with an error although the server has run the `HDEL`. The script then finds
/// no holder, which must not count as a loss.
fn may_have_run(error: &ServerError) -> bool {
    let text = error_text(error);
    let is_forbidden = ["not allowed", "not supported"]
        .iter()
        .any(|sign| text.to_ascii_lowercase().contains(sign));
    let explained = explain(&text);
    let may_pass = explained.severity == Severity::Transient;
    explained.may_have_run && may_pass && !is_forbidden && error.code() != "ASK"
}

/// The same commands for each release, and then one for them all.
pub(super) fn commands(names: &Names, slot: u16, releases: &[Operation]) -> Vec<Cmd> {
    let topology = &names.topology;
    let publishers: &[&str] = match (topology.wakes_redisson, topology.is_cluster()) {
        (false, _) => &[],
        (true, false) => &["PUBLISH"],
        (true, true) => &["PUBLISH", "SPUBLISH"],
    };
    let mut own = Text::new();
    topology.write_own_start(slot, &mut own);
    let bytes = |release: &Operation| names.prefix.len() + release.key().len() + 64;

    let mut commands = Vec::with_capacity(releases.len() * (1 + publishers.len()) + 1);
    let mut exists = Cmd::with_capacity(releases.len(), releases.iter().map(bytes).sum());
    exists.arg("EXISTS");
    for release in releases {
        let mut add = |name: &str, subject: &[&[u8]], argument: &[u8]| {
            let mut command = Cmd::with_capacity(3, bytes(release));
            command.arg(name).arg_parts(subject).arg(argument);
            commands.push(command);
        };
        let (key, mut field) = (names.key(release.key()), Text::new());
        names.write_field(release.acquisition(), &mut field);
        add("HDEL", &[&key], &field);
        for publish in publishers {
            add(publish, &derived(REDISSON_CHANNELS[0], &key), b"0");
        }
        exists.arg_parts(&[&own, b"waiters:", &key]);
    }
    commands.push(exists);
    commands
}

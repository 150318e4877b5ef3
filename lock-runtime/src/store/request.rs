//! What is asked of a store, and what it answers.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::failure::Failure;
use crate::rules::spec::Kind;

/// How long a place in a key's queue outlives its last attempt, and so the most that a dead waiter
/// can cost. A lock that is passed to a waiter expires with that place unless an attempt claims it.
pub(crate) const QUEUE_TTL: Duration = Duration::from_secs(1);

/// How long a release with a tombstone has its acquisition's late attempts refused.
pub(crate) const TOMBSTONE_TTL: Duration = Duration::from_secs(10);

/// A hold that ends this soon after its attempt was sent has not reported its [`Details`].
pub(crate) const BRIEF_HOLD: Duration = Duration::from_millis(500);

/// A lock's name, without the client's prefix.
pub(crate) type Key = Arc<str>;

/// One acquisition of one key, from its first attempt to its release.
#[derive(Clone, Debug)]
pub(crate) struct Acquisition {
    pub key: Key,
    /// Never used twice by one client.
    pub id: u64,
    pub kind: Kind,
    /// How others see it, in place of the client's label.
    pub label: Option<Arc<str>>,
}

/// Asks for a lock. An acquisition that already has it gets a new lease and a new stamp. All the
/// attempts of one acquisition have the same `ttl` and `unless_done`.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub acquisition: Acquisition,
    pub ttl: Duration,
    /// If refused, take or keep a place in the queue. Otherwise leave the queue.
    pub queue: bool,
    /// Answer [`Verdict::Done`] while the key has a done marker.
    pub unless_done: bool,
    /// How many more requests of this client wait behind this one, for [`LockInfo::waiting`].
    ///
    /// [`LockInfo::waiting`]: super::LockInfo::waiting
    pub others_waiting: usize,
    /// Only for an exclusive kind, and without `queue` and `unless_done`.
    pub takeover: Option<Takeover>,
}

/// Names an acquisition across processes: its client's id, and its own.
pub(crate) type Who = (u64, u64);

/// Asks for the lock in place of this holder, and in no other way.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Takeover {
    /// The acquisition stands for a ticket, and replaces the guard that is handed over.
    HandOver(Who),
    /// It replaces a ticket, which [`TicketFate::Restore`] can put back.
    Resume(Who),
}

impl Takeover {
    pub fn predecessor(self) -> Who {
        let (Self::HandOver(who) | Self::Resume(who)) = self;
        who
    }
}

/// What the release of a [`Takeover::Resume`] does with the ticket.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TicketFate {
    /// No caller got the lock. If the acquisition has it, the ticket gets it back for the rest of
    /// its time.
    Restore,
    /// A caller got the lock. A node of a quorum that took no part in that must drop the ticket,
    /// and not let a rival restore it.
    Remove(Who),
}

#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Granted {
        /// Below 2^53.
        stamp: u64,
        /// The server started so recently that it may have lost another holder's lease.
        may_have_forgotten: bool,
    },
    Refused(Refusal),
    /// With the marker's value, if it has one.
    Done(Option<Arc<str>>),
    /// The attempt failed, but took enough to stand in others' way. It must be released, and the
    /// next attempt must be a new acquisition's.
    Partial {
        cause: Failure,
        retry_in: Duration,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Refusal {
    /// The label of a holder, or its id if it has none.
    pub holder: Option<Arc<str>>,
    /// The same on every store that has this holder, if the store can be a node of a quorum.
    pub holder_id: Option<Arc<str>>,
    /// When the answer may change with no signal, as it does when a lease runs out.
    pub retry_in: Option<Duration>,
    /// Signals are known to arrive, so this waiter need not ask often.
    pub will_signal: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Renewal {
    pub acquisition: Acquisition,
    /// The hold lasts at least this much longer. Zero only asks whether it is still held.
    pub ttl: Duration,
    /// If it is held, every later grant of the key gets a stamp above this. That must be as durable
    /// as a grant is.
    pub min_stamp: Option<u64>,
    /// When the renewal will be sent again if unanswered. By then its connection is suspect.
    pub patience: Duration,
    /// Only with a `ttl` of zero.
    pub details: Option<Details>,
}

/// What a holder reports for its [`Holder`](super::Holder). A store may lose it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Details {
    pub held_for: Duration,
    pub token: i64,
    pub site: &'static Location<'static>,
}

impl Details {
    pub fn file_and_line(&self) -> String {
        format!("{}:{}", self.site.file(), self.site.line())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Release {
    pub acquisition: Acquisition,
    /// Leave a done marker for this long, even if the hold is gone: the work was done.
    pub done_for: Option<Duration>,
    /// An attempt went unanswered and may yet arrive, so the store must remember to refuse it.
    pub tombstone: bool,
    /// To keep with the done marker.
    pub value: Option<Arc<str>>,
    /// Never together with `value`.
    pub ticket: Option<TicketFate>,
    /// It is the first try at ending a [`BRIEF_HOLD`]. So if the hold is gone, there is no place in
    /// the queue to give up and no earlier try to finish, and the store may do nothing more.
    pub is_brief: bool,
}

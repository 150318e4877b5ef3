//! One key in memory: its holders, its queue and its done marker. The rules are those of the Lua
//! scripts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::queue::{Queue, Waiter};
use crate::rules::time::Moment;
use crate::store::{
    Acquisition, Attempt, Details, Identity, Kind, Refusal, Release, Renewal, TOMBSTONE_TTL,
    Takeover, TicketFate, Verdict, Who,
};
use crate::store::{Holder, LockInfo};

/// When to ask again if no holder's lease gives a better time.
const SOON: Duration = Duration::from_millis(5);

/// An acquisition, as a holder or a waiter.
#[derive(Clone)]
pub(super) struct Party {
    pub who: Who,
    client: Arc<Identity>,
    kind: Kind,
    label: Option<Arc<str>>,
}

impl Party {
    pub fn new(client: &Arc<Identity>, acquisition: &Acquisition) -> Self {
        Self {
            who: (client.id, acquisition.id),
            client: Arc::clone(client),
            kind: acquisition.kind,
            label: acquisition.label.clone(),
        }
    }

    fn label(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.client.label)
    }
}

struct Held {
    party: Party,
    expires: Moment,
    /// The lock was passed to a waiter, who has yet to claim it with another attempt.
    is_unclaimed: bool,
    /// With when they were reported.
    details: Option<(Details, Moment)>,
    /// The ticket that it has resumed.
    replaced: Option<Box<Held>>,
}

impl Held {
    fn new(party: Party, expires: Moment) -> Self {
        Self {
            party,
            expires,
            is_unclaimed: false,
            details: None,
            replaced: None,
        }
    }

    fn describe(&self, now: Moment) -> Holder {
        let label = self.party.label().to_owned();
        let mut holder = Holder::new(holder_id(self.party.who), Some(label));
        if let Some((details, reported_at)) = self.details {
            holder.held_for = Some(details.held_for + (now - reported_at));
            holder.token = Some(details.token);
            holder.site = Some(details.file_and_line());
        }
        holder
    }
}

/// The time and the stamp of one request, and the waiters that it wakes.
pub(super) struct Step {
    pub now: Moment,
    /// Later requests get higher stamps, even if this one is raised.
    pub stamp: u64,
    pub woken: Vec<(Arc<Identity>, u64)>,
}

impl Step {
    fn granted(&self) -> Verdict {
        Verdict::Granted {
            stamp: self.stamp,
            may_have_forgotten: false,
        }
    }
}

/// Acquisitions that are each remembered for a time.
#[derive(Default)]
struct Remembered {
    until: BTreeMap<Who, Moment>,
    /// The expired ones are removed each time their number has doubled.
    sweep_at_len: usize,
    last_expiry: Moment,
}

impl Remembered {
    fn insert(&mut self, who: Who, now: Moment, ttl: Duration) {
        if self.until.len() >= self.sweep_at_len {
            self.until.retain(|_, until| *until > now);
            self.sweep_at_len = 2 * self.until.len();
        }
        self.until.insert(who, now + ttl);
        self.last_expiry = self.last_expiry.max(now + ttl);
    }

    fn contains(&self, who: Who, now: Moment) -> bool {
        self.until.get(&who).is_some_and(|until| *until > now)
    }

    fn is_empty(&self, now: Moment) -> bool {
        self.last_expiry <= now
    }
}

#[derive(Default)]
pub(super) struct Lock {
    holders: BTreeMap<Who, Held>,
    /// No holder expires before this.
    first_expiry: Moment,
    queue: Queue,
    /// Released acquisitions whose late attempts are refused.
    tombstones: Remembered,
    /// Acquisitions that have written their done marker, and must not write it again.
    completions: Remembered,
    pub done_until: Moment,
    /// That of the done marker.
    value: Option<Arc<str>>,
}

impl Lock {
    pub fn is_unused(&self, now: Moment) -> bool {
        self.done_until <= now
            && self.holders.values().all(|held| held.expires <= now)
            && self.queue.is_empty(now)
            && self.tombstones.is_empty(now)
            && self.completions.is_empty(now)
    }

    pub fn expire(&mut self, now: Moment) {
        self.queue.expire(now);
        self.value.take_if(|_| self.done_until <= now);
        if self.first_expiry <= now {
            self.holders.retain(|_, held| held.expires > now);
            let expiries = self.holders.values().map(|held| held.expires);
            self.first_expiry = expiries.min().unwrap_or(Moment::NEVER);
        }
    }

    pub fn acquire(
        &mut self,
        client: &Arc<Identity>,
        attempt: &Attempt,
        step: &mut Step,
    ) -> Verdict {
        let who = (client.id, attempt.acquisition.id);
        let kind = attempt.acquisition.kind;
        if attempt.unless_done && step.now < self.done_until {
            // A lock that was passed to this waiter goes on. One that was granted may be in use,
            // since this attempt may be a late one.
            if self.holders.get(&who).is_none_or(|held| held.is_unclaimed) {
                self.leave(who);
                self.pass_on(None, step);
            }
            return Verdict::Done(self.value.clone());
        }
        let party = Party::new(client, &attempt.acquisition);
        if let Some(takeover) = attempt.takeover {
            return self.take_over(party, takeover, attempt.ttl, step);
        }
        if self.tombstones.contains(who, step.now) {
            return Verdict::Refused(Refusal {
                retry_in: Some(SOON),
                ..Refusal::default()
            });
        }
        if !self.holders.contains_key(&who) && !self.may_enter(who, kind, step) {
            return Verdict::Refused(self.refuse(party, attempt, step));
        }
        self.queue.leave(who);
        self.grant(party, step.now + attempt.ttl);
        if !kind.is_exclusive() {
            self.pass_on(None, step);
        }
        step.granted()
    }

    /// Serves the waiters ahead of `who` first.
    fn may_enter(&mut self, who: Who, kind: Kind, step: &mut Step) -> bool {
        if self.kind().is_some_and(Kind::is_exclusive) {
            return false;
        }
        (self.pass_on(Some(who), step) || self.may_overtake(kind)) && self.has_room(kind)
    }

    /// A request for a semaphore does not wait behind one with a smaller count.
    fn may_overtake(&self, kind: Kind) -> bool {
        let first = self.queue.front().and_then(|it| it.party.kind.places());
        first.is_some() && first < kind.places()
    }

    fn take_over(
        &mut self,
        party: Party,
        takeover: Takeover,
        ttl: Duration,
        step: &Step,
    ) -> Verdict {
        let (predecessor, expires) = (takeover.predecessor(), step.now + ttl);
        if self.holders.contains_key(&party.who) {
            self.grant(party, expires);
        } else if self.kind() == Some(party.kind)
            && !self.tombstones.contains(party.who, step.now)
            && let Some(replaced) = self.holders.remove(&predecessor)
        {
            let is_ticket = matches!(takeover, Takeover::Resume(_));
            self.insert(Held {
                replaced: is_ticket.then(|| Box::new(Held::new(replaced.party, replaced.expires))),
                ..Held::new(party, expires)
            });
        } else {
            return Verdict::Refused(self.refusal());
        }
        step.granted()
    }

    fn refuse(&mut self, party: Party, attempt: &Attempt, step: &mut Step) -> Refusal {
        if attempt.queue {
            self.queue.join(party, attempt.others_waiting, step.now);
        } else if self.queue.leave(party.who) {
            self.pass_on(None, step);
        }
        Refusal {
            retry_in: Some(self.first_expiry - step.now),
            will_signal: attempt.queue,
            ..self.refusal()
        }
    }

    fn refusal(&self) -> Refusal {
        let holder = self.holders.first_key_value();
        Refusal {
            holder: holder.map(|(_, held)| held.party.label().into()),
            holder_id: holder.map(|(&who, _)| holder_id(who).into()),
            ..Refusal::default()
        }
    }

    /// Returns whether it is a holder.
    pub fn renew(&mut self, client: &Identity, renewal: &Renewal, step: &mut Step) -> bool {
        let held = self.holders.get_mut(&(client.id, renewal.acquisition.id));
        let Some(held) = held.filter(|held| !held.is_unclaimed) else {
            return false;
        };
        held.expires = held.expires.max(step.now + renewal.ttl);
        held.details = (renewal.details.map(|details| (details, step.now))).or(held.details);
        step.stamp = step.stamp.max(renewal.min_stamp.unwrap_or_default());
        true
    }

    /// Returns whether it was a holder.
    pub fn release(&mut self, client: &Identity, release: &Release, step: &mut Step) -> bool {
        let who = (client.id, release.acquisition.id);
        let replaced = (self.holders.get_mut(&who)).and_then(|held| held.replaced.take());
        let was_held = self.leave(who);
        match (release.ticket, replaced) {
            (Some(TicketFate::Restore), Some(ticket)) if ticket.expires > step.now => {
                self.insert(*ticket);
            }
            (Some(TicketFate::Remove(ticket)), _) => {
                self.holders.remove(&ticket);
                for rival in self.holders.values_mut() {
                    (rival.replaced).take_if(|replaced| replaced.party.who == ticket);
                }
            }
            _ => {}
        }
        if let Some(done_for) = release.done_for
            && !self.completions.contains(who, step.now)
        {
            if was_held {
                self.value.clone_from(&release.value);
            } else if let Some(value) = &release.value
                && self.value.as_deref().is_none_or(str::is_empty)
            {
                let is_free = self.holders.is_empty();
                self.value = Some(if is_free { value.clone() } else { "".into() });
            }
            // A holder that lost the lock may complete after its successor has.
            self.done_until = self.done_until.max(step.now + done_for);
            self.completions
                .insert(who, step.now, done_for + TOMBSTONE_TTL);
        }
        if release.tombstone {
            self.tombstones.insert(who, step.now, TOMBSTONE_TTL);
        }
        self.pass_on(None, step);
        was_held
    }

    /// Returns whether it was a holder.
    fn leave(&mut self, who: Who) -> bool {
        self.queue.leave(who);
        self.holders.remove(&who).is_some()
    }

    /// Removes the chosen holders, and returns their clients and acquisitions.
    pub fn evict(&mut self, is_chosen: impl Fn(&str) -> bool) -> Vec<(Arc<Identity>, u64)> {
        let mut evicted = Vec::new();
        self.holders.retain(|&who, held| {
            let goes = is_chosen(&holder_id(who));
            evicted.extend(goes.then(|| (Arc::clone(&held.party.client), who.1)));
            !goes
        });
        evicted
    }

    /// A lease that was granted before is never shortened, because its holder counts on it.
    pub fn grant(&mut self, party: Party, expires: Moment) {
        match self.holders.get_mut(&party.who) {
            Some(held) if !held.is_unclaimed => held.expires = held.expires.max(expires),
            _ => self.insert(Held::new(party, expires)),
        }
    }

    fn insert(&mut self, held: Held) {
        self.first_expiry = self.first_expiry.min(held.expires);
        self.holders.insert(held.party.who, held);
    }

    /// Passes the lock to waiters from the front of the queue while there is room, stopping short
    /// of `asker`. Returns whether nobody is left ahead of it.
    pub fn pass_on(&mut self, asker: Option<Who>, step: &mut Step) -> bool {
        while let Some(Waiter { party, expires, .. }) = self.queue.front().cloned() {
            let (who, kind) = (party.who, party.kind);
            if asker == Some(who) {
                break;
            }
            if expires <= step.now {
                self.queue.leave(who);
                continue;
            }
            if !self.has_room(kind) {
                return false;
            }
            self.queue.leave(who);
            step.woken.push((Arc::clone(&party.client), who.1));
            self.insert(Held {
                is_unclaimed: true,
                ..Held::new(party, expires)
            });
            if kind.is_exclusive() {
                return false;
            }
        }
        true
    }

    pub fn describe(&self, key: &str, now: Moment) -> Option<LockInfo> {
        let live = || self.holders.iter().filter(|(_, held)| held.expires > now);
        let ttl: Duration = live().map(|(_, held)| held.expires - now).max()?;
        let holders = live().map(|(_, held)| held.describe(now));
        Some(LockInfo {
            key: key.to_owned(),
            holders: holders.collect(),
            ttl,
            waiting: self.queue.requests(now),
        })
    }

    fn kind(&self) -> Option<Kind> {
        self.holders.values().next().map(|held| held.party.kind)
    }

    fn has_room(&self, kind: Kind) -> bool {
        match (self.kind(), kind) {
            (None, _) | (Some(Kind::Read), Kind::Read) => true,
            (Some(Kind::Semaphore(_)), Kind::Semaphore(places)) => {
                self.holders.len() < places as usize
            }
            _ => false,
        }
    }
}

fn holder_id((client, acquisition): Who) -> String {
    format!("{client:016x}:{acquisition}")
}

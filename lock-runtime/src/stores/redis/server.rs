//! What all of a store's connections share, and what it learns from their requests and answers.
//!
//! A batch's task updates this for all its operations, so callers' threads do not contend for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lasting_errors::LastingErrors;
use super::names::{self, Names};
use super::notices::{Notice, Notices};
use super::operation::Operation;
use super::plain_release::PlainReleases;
use super::redisson_waits::RedissonWaits;
use super::topology::Topology;
use super::wakeups::Wakeups;
use crate::store::{Acquisition, Attempt, Identity, Refusal, StoreError, Takeover, Verdict};

pub(super) struct Server {
    pub topology: Arc<Topology>,
    pub identity: Arc<Identity>,
    pub names: Names,
    pub lasting_errors: LastingErrors,
    pub notices: Arc<Notices>,
    pub plain_releases: PlainReleases,
    wakeups: Wakeups,
    behind_redisson: RedissonWaits,
}

impl Server {
    pub fn new(topology: Arc<Topology>, prefix: &str, identity: &Arc<Identity>) -> Arc<Self> {
        let names = Names::new(prefix, identity, &topology);
        let (channel, notices) = (names.own_channel(), Notices::new(identity));
        Arc::new(Self {
            wakeups: Wakeups::new(
                Arc::clone(&topology),
                Arc::clone(identity),
                channel,
                &notices,
            ),
            notices,
            plain_releases: PlainReleases::new(),
            topology,
            identity: Arc::clone(identity),
            names,
            lasting_errors: LastingErrors::default(),
            behind_redisson: RedissonWaits::default(),
        })
    }

    /// Returns the operation, which was made by `now`, unless a notice has answered it.
    pub fn prepare(&self, mut operation: Operation, now: Instant) -> Option<Operation> {
        let (delay, id) = (&self.topology.restart_delay, operation.acquisition().id);
        match &mut operation {
            Operation::Acquire(attempt, _, readiness) => {
                let notice = self.notices.take(id, now);
                match notice.filter(|_| self.may_skip_claim(attempt)) {
                    Some(Notice::Next) => {
                        *readiness = Some(self.notices.readiness(attempt.ttl, now));
                    }
                    Some(Notice::Granted { stamp, ready_at }) => {
                        operation.answer(self, None, Ok(stamp), ready_at);
                        return None;
                    }
                    None => {}
                }
            }
            Operation::Renew(renewal, _) => delay.note_hold(id, renewal.ttl),
            Operation::Release(..) => {
                self.notices.take(id, now);
                self.behind_redisson.end(id);
                delay.end_hold(id);
            }
        }
        Some(operation)
    }

    /// Only a claim looks for a done marker, and has replicas confirm the grant.
    fn may_skip_claim(&self, attempt: &Attempt) -> bool {
        let Acquisition { key, kind, .. } = &attempt.acquisition;
        let is_plain = attempt.queue && !attempt.unless_done && kind.is_exclusive();
        is_plain && self.topology.has_no_replicas(self.names.slot(key))
    }

    /// Returns the verdict on a grant, for an attempt that was sent after `asked_at`.
    pub fn grant(
        &self,
        attempt: &Attempt,
        stamp: u64,
        asked_at: Instant,
    ) -> Result<Verdict, StoreError> {
        let (delay, Acquisition { key, id, .. }) =
            (&self.topology.restart_delay, &attempt.acquisition);
        self.behind_redisson.end(*id);
        delay.note_hold(*id, attempt.ttl);
        if let Some((client, id)) = attempt.takeover.map(Takeover::predecessor)
            && client == self.identity.id
        {
            delay.end_hold(id);
        }
        let verdict = Verdict::Granted {
            stamp,
            may_have_forgotten: true,
        };
        (self.topology).apply_restart_rule(self.names.slot(key), asked_at, verdict)
    }

    /// Also arranges wake-ups, if the attempt waits. `field` is empty if nobody holds the lock.
    pub fn refusal(&self, attempt: &Attempt, field: &str, retry_in: Duration) -> Refusal {
        let Acquisition { key, id, .. } = &attempt.acquisition;
        self.plain_releases.note_contention(key);
        // The holder probably runs the same code, and renews for as long as was asked here.
        (self.topology.restart_delay).note_lease(attempt.ttl.max(retry_in));
        let holder = (!field.is_empty()).then(|| names::holder(field.to_owned()));
        let is_redissons = holder.as_ref().is_some_and(|holder| holder.label.is_none());
        let will_signal = attempt.queue
            && self.topology.sharding().passes_keyless_commands()
            && self.wakeups.listen();
        if attempt.queue && is_redissons {
            let (channels, slot) = (self.names.redisson_channels(key), self.names.slot(key));
            let watch = || self.wakeups.watch(channels, slot, *id);
            self.behind_redisson.begin_or_continue(*id, watch);
        } else {
            self.behind_redisson.end(*id);
        }
        Refusal {
            holder_id: holder.as_ref().map(|holder| holder.id.as_str().into()),
            holder: holder.map(|holder| holder.label.unwrap_or(holder.id).into()),
            retry_in: Some(retry_in),
            will_signal,
        }
    }
}

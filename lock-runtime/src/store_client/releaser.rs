//! Takes every release to the store, again and again until it gets through or no longer matters.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::Either;
use tokio::sync::Notify;

use super::{Acquirer, TIMEOUT_GRACE};
use crate::env::{SHARDS, Sharded, until};
use crate::rules::backoff::Backoff;
use crate::rules::release::{Footprint, OpenReleases, ReleaseNumber, Trace};
use crate::rules::time::Moment;
use crate::store::{
    BRIEF_HOLD, Key, QUEUE_TTL, Release, Reply, Severity, StoreError, TOMBSTONE_TTL, TicketFate,
    answered,
};
use crate::telemetry;

const RETRY: Backoff = Backoff::from_millis(10, 250);

/// The releases that are under way, so that a later request or a shutdown can wait for them.
#[derive(Default)]
pub(crate) struct Releases {
    open: Sharded<OpenReleases>,
    /// Notified only for a shard that someone is waiting on.
    one_closed: Notify,
}

impl Releases {
    pub fn count(&self) -> usize {
        self.open.each().map(|open| open.len()).sum()
    }

    /// Whether there are more than this many. To be quick, it says no while `key`'s shard has few.
    pub fn exceed(&self, limit: usize, key: &Key) -> bool {
        let in_shard = self.open.of_key(key).len();
        in_shard > limit / SHARDS && self.count() > limit
    }

    pub fn latest(&self, key: &Key) -> Option<ReleaseNumber> {
        self.open.of_key(key).latest(key)
    }

    /// Completes once the key's releases up to `last` have ended.
    pub async fn settled(&self, key: &Key, last: Option<ReleaseNumber>) {
        if let Some(last) = last {
            let is_settled = || self.open.of_key(key).watch().are_closed_through(key, last);
            until(&self.one_closed, is_settled).await;
        }
    }

    /// Completes once none is under way.
    pub async fn flushed(&self) {
        let is_flushed = || self.open.each().all(|mut open| open.watch().len() == 0);
        until(&self.one_closed, is_flushed).await;
    }
}

/// A release that must reach the store. Unless it has, dropping this sends it from the background.
pub(crate) struct PendingRelease(Option<Job>);

/// Counts as an open release until it is dropped.
struct Job {
    acquirer: Acquirer,
    number: ReleaseNumber,
    since: Moment,
    done_for: Option<Duration>,
}

impl PendingRelease {
    pub(super) fn new(acquirer: Acquirer, done_for: Option<Duration>) -> Self {
        let (client, key) = (acquirer.client(), acquirer.key());
        let number = client.releases.open.of_key(key).open(key);
        Self(Some(Job {
            number,
            since: client.env.now(),
            done_for,
            acquirer,
        }))
    }

    /// Makes the first attempt from the caller's task, and tells whether the lock was still held.
    pub async fn confirm(mut self, deadline: Moment) -> Result<bool, StoreError> {
        let job = self.0.as_ref().expect("only this takes it");
        job.await_attempts().await;
        // "It was gone" may then be our own doing: 1. This release is slow. 2. The attempt is
        // answered, and gets a release of its own. 3. That one arrives first.
        let may_be_overtaken = job.acquirer.footprint(|it| it.has_attempt_in_flight());
        let was_held = job.answer(job.send(), deadline).await?;
        self.0 = None;
        Ok(was_held || may_be_overtaken)
    }
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        let Some(job) = self.0.take() else { return };
        // A store that answers on the spot has freed the lock by the time its guard is gone.
        let must_wait = job.acquirer.footprint(|it| it.awaits_answer());
        let first = match (!must_wait).then(|| job.send()) {
            Some(Either::Left(answer)) => match answer.into_inner() {
                Ok(_) => return,
                failure => Some(answered(failure)),
            },
            first => first,
        };
        let env = job.acquirer.client().env.clone();
        env.spawn(Box::pin(job.retry(first)));
    }
}

impl Job {
    async fn await_attempts(&self) {
        if self.acquirer.footprint(|it| it.awaits_answer()) {
            let client = self.acquirer.client();
            let answered = pin!(self.acquirer.until(|it| !it.awaits_answer()));
            let deadline = self.since + client.timeout + TIMEOUT_GRACE;
            client.env.timeout_at(deadline, answered).await;
        }
    }

    fn send(&self) -> Reply<bool> {
        let client = self.acquirer.client();
        let trace = self.acquirer.footprint(Footprint::send_release);
        // A marker lasts from the completion, however late it is written.
        let left = |time: Duration| time.checked_sub(client.env.now() - self.since);
        let done_for = self.done_for.and_then(left).filter(|left| !left.is_zero());
        let extras = self.acquirer.extras();
        let removes_ticket = matches!(extras.ticket, Some(TicketFate::Remove(_)));
        if trace == Trace::Nothing && done_for.is_none() && !removes_ticket {
            return answered(Ok(false));
        }
        let held_since = self.acquirer.take_held_since();
        client.store.release(Release {
            acquisition: self.acquirer.acquisition(),
            done_for,
            tombstone: trace == Trace::LateRequest,
            value: extras.value,
            ticket: extras.ticket,
            is_brief: held_since.is_some_and(|start| self.since < start + BRIEF_HOLD),
        })
    }

    async fn answer(&self, reply: Reply<bool>, deadline: Moment) -> Result<bool, StoreError> {
        let client = self.acquirer.client();
        let deadline = deadline.min(client.env.now() + client.timeout + TIMEOUT_GRACE);
        let answer = client.env.timeout_at(deadline, reply).await;
        answer.unwrap_or_else(|| Err(StoreError::unanswered(client.timeout)))
    }

    async fn retry(self, mut first: Option<Reply<bool>>) {
        let client = self.acquirer.client();
        let env = &*client.env;
        // By then the key and a place in its queue have expired, and any done marker would have.
        let lasts_for = self.acquirer.ttl().max(QUEUE_TTL);
        let matters_for = lasts_for.max(self.done_for.unwrap_or_default());
        let mut give_up = self.since + matters_for + client.timeout;
        let mut backoff = RETRY;
        self.await_attempts().await;
        if self.acquirer.footprint(|it| it.trace()) == Trace::LateRequest {
            // That attempt's lease may not even have begun.
            give_up = give_up + TOMBSTONE_TTL;
        }
        loop {
            // It goes on without a permit in the end, as all may be with futures that nobody polls.
            let permit = client
                .admission
                .admit(env, env.now() + client.timeout)
                .await;
            let reply = first.take().unwrap_or_else(|| self.send());
            let Err(error) = self.answer(reply, Moment::NEVER).await else {
                return;
            };
            drop(permit);
            if error.severity == Severity::Invalid || env.now() >= give_up {
                return telemetry::release_failed(self.acquirer.key(), error.message);
            }
            env.sleep(env.jittered(backoff.next_delay())).await;
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (releases, key) = (&self.acquirer.client().releases, self.acquirer.key());
        let is_watched = releases.open.of_key(key).close(key, self.number);
        if is_watched {
            releases.one_closed.notify_waiters();
        }
    }
}

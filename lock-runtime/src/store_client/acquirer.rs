//! Sends one acquisition's attempts, and remembers what they may have left in the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::{PendingRelease, Permit, StoreClient, TIMEOUT_GRACE};
use crate::env::{Mutex, until};
use crate::rules::release::{Footprint, Trace};
use crate::rules::time::Moment;
use crate::store::{
    Acquisition, Attempt, Key, Kind, Reply, StoreError, Takeover, TicketFate, Verdict,
};

/// Clones share the acquisition. One of them must [`release`](Self::release) it.
#[derive(Clone)]
pub(crate) struct Acquirer(Arc<Shared>);

struct Shared {
    client: Arc<StoreClient>,
    key: Key,
    kind: Kind,
    label: Option<Arc<str>>,
    ttl: Duration,
    unless_done: bool,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    id: u64,
    footprint: Footprint,
    /// When the last attempt was made, if it was granted and no release has been sent.
    held_since: Option<Moment>,
    others_waiting: usize,
    /// Boxed, since few acquisitions have any.
    extras: Option<Box<Extras>>,
}

/// The rare parts of an acquisition's [`Attempt`]s and of its [`Release`](crate::store::Release).
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub takeover: Option<Takeover>,
    pub ticket: Option<TicketFate>,
    pub value: Option<Arc<str>>,
}

impl State {
    fn extras(&self) -> Extras {
        self.extras.as_deref().cloned().unwrap_or_default()
    }
}

impl PartialEq for Acquirer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Acquirer {
    pub fn new(
        client: &Arc<StoreClient>,
        Acquisition {
            key,
            id,
            kind,
            label,
        }: Acquisition,
        ttl: Duration,
        unless_done: bool,
    ) -> Self {
        let footprint = Footprint::default();
        Self(Arc::new(Shared {
            client: Arc::clone(client),
            key,
            kind,
            label,
            ttl,
            unless_done,
            state: Mutex::new(State {
                id,
                footprint,
                held_since: None,
                others_waiting: 0,
                extras: None,
            }),
            changed: Notify::new(),
        }))
    }

    pub fn key(&self) -> &Key {
        &self.0.key
    }

    pub fn client(&self) -> &Arc<StoreClient> {
        &self.0.client
    }

    pub(super) fn ttl(&self) -> Duration {
        self.0.ttl
    }

    /// Changes after a [`Verdict::Partial`].
    pub fn id(&self) -> u64 {
        self.0.state.lock().id
    }

    pub fn acquisition(&self) -> Acquisition {
        Acquisition {
            key: self.0.key.clone(),
            id: self.id(),
            kind: self.0.kind,
            label: self.0.label.clone(),
        }
    }

    pub(super) fn take_held_since(&self) -> Option<Moment> {
        self.0.state.lock().held_since.take()
    }

    pub fn set_others_waiting(&self, count: usize) {
        self.0.state.lock().others_waiting = count;
    }

    pub fn amend(&self, change: impl FnOnce(&mut Extras)) {
        change(self.0.state.lock().extras.get_or_insert_default());
    }

    /// Makes each attempt a takeover. Until that is amended, the release restores a resumed ticket.
    pub fn take_over(&self, takeover: Takeover) {
        self.amend(|extras| {
            extras.takeover = Some(takeover);
            extras.ticket = matches!(takeover, Takeover::Resume(_)).then_some(TicketFate::Restore);
        });
    }

    pub(super) fn extras(&self) -> Extras {
        self.0.state.lock().extras()
    }

    /// Gives `None` once the acquisition has been released.
    fn begin_attempt(&self, queue: bool) -> Option<Attempt> {
        let acquisition = self.acquisition();
        let mut state = self.0.state.lock();
        state.footprint.begin_attempt().then(|| Attempt {
            acquisition,
            ttl: self.0.ttl,
            queue,
            unless_done: self.0.unless_done,
            others_waiting: state.others_waiting,
            takeover: state.extras().takeover,
        })
    }

    /// Ends within the timeout, and by `cutoff`. If it is dropped or cut off before its answer, the
    /// acquisition is released.
    pub async fn attempt(
        &self,
        queue: bool,
        cutoff: Moment,
        permit: Option<Permit>,
    ) -> Result<Verdict, StoreError> {
        let client = self.client();
        let sent = client.env.now();
        let reply = self.begin_attempt(queue).map(|it| client.store.acquire(it));
        let reply = reply.ok_or_else(|| StoreError::transient("the request has been given up"))?;
        let mut unanswered = SeeThrough(Some(InFlight {
            acquirer: self.clone(),
            queue,
            sent,
            reply,
            _permit: permit,
        }));
        let in_flight = unanswered.0.as_mut().expect("it was just set");
        let answer = in_flight.finish(cutoff).await;
        if answer.is_some() {
            unanswered.0 = None;
        }
        answer.unwrap_or_else(|| Err(StoreError::unanswered(client.timeout)))
    }

    /// Allows no more attempts, and returns the release that is due, unless it has been returned
    /// before. Dropping that sends it from the background.
    pub fn release(&self, done_for: Option<Duration>) -> Option<PendingRelease> {
        if !self.0.state.lock().footprint.close() {
            return None;
        }
        self.0.changed.notify_waiters();
        Some(PendingRelease::new(self.clone(), done_for))
    }

    /// Has the release leave a tombstone, and so not wait for the answer to an attempt.
    pub fn expect_late_request(&self) {
        self.0.state.lock().footprint.note(Trace::LateRequest);
    }

    pub async fn released(&self) {
        self.until(Footprint::is_closed).await;
    }

    pub(super) fn footprint<T>(&self, read: impl FnOnce(&mut Footprint) -> T) -> T {
        read(&mut self.0.state.lock().footprint)
    }

    pub(super) async fn until(&self, condition: impl Fn(&Footprint) -> bool) {
        until(&self.0.changed, || {
            condition(&self.0.state.lock().footprint)
        })
        .await;
    }

    fn record(&self, answer: &Result<Verdict, StoreError>, queue: bool, sent: Moment) {
        let trace = match answer {
            Ok(Verdict::Granted { .. } | Verdict::Partial { .. }) => Trace::Entry,
            Ok(Verdict::Refused(_)) if queue => Trace::Entry,
            Err(error) if error.may_have_run => Trace::LateRequest,
            _ => Trace::Nothing,
        };
        let mut state = self.0.state.lock();
        let (id, is_closed) = (state.id, state.footprint.is_closed());
        state.held_since = matches!(answer, Ok(Verdict::Granted { .. })).then_some(sent);
        let mut is_left_over = state.footprint.end_attempt(trace);
        if matches!(answer, Ok(Verdict::Partial { .. })) && !is_closed {
            state.id = self.client().identity.next_number();
            state.footprint = Footprint::default();
            is_left_over = true;
        }
        drop(state);
        if is_closed {
            self.0.changed.notify_waiters();
        }
        if is_left_over {
            let acquisition = Acquisition {
                id,
                ..self.acquisition()
            };
            let left_over = Self::new(self.client(), acquisition, self.0.ttl, false);
            let extras = self.0.state.lock().extras.clone();
            left_over.0.state.lock().extras = extras;
            left_over.footprint(|footprint| footprint.note(trace));
            left_over.release(None);
        }
    }
}

struct InFlight {
    acquirer: Acquirer,
    queue: bool,
    sent: Moment,
    reply: Reply<Verdict>,
    _permit: Option<Permit>,
}

impl InFlight {
    /// Gives `None` if the cutoff comes before the answer and the timeout.
    async fn finish(&mut self, cutoff: Moment) -> Option<Result<Verdict, StoreError>> {
        let client = self.acquirer.client();
        let times_out = self.sent + client.timeout;
        // The store has a timer too, but perhaps on a runtime that has stopped since.
        let deadline = times_out.min(cutoff) + TIMEOUT_GRACE;
        let answer = match client.env.timeout_at(deadline, &mut self.reply).await {
            Some(answer) => answer,
            None if cutoff < times_out => return None,
            None => Err(StoreError::unanswered(client.timeout)),
        };
        self.acquirer.record(&answer, self.queue, self.sent);
        Some(answer)
    }
}

/// Finishes an abandoned attempt in the background, since its answer says what there is to release.
struct SeeThrough(Option<InFlight>);

impl Drop for SeeThrough {
    fn drop(&mut self) {
        if let Some(mut in_flight) = self.0.take() {
            let acquirer = in_flight.acquirer.clone();
            acquirer.client().env.spawn(Box::pin(async move {
                in_flight.finish(Moment::NEVER).await;
            }));
            acquirer.release(None);
        }
    }
}

//! The series reported through the `metrics` facade.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use metrics::{Gauge, Key, Label, Level, Metadata, Unit, counter, gauge, with_recorder};

use super::{Outcome, Site};
use crate::error::LostReason;

const WAIT: &str = "redis_lock_wait_seconds";
const HOLD: &str = "redis_lock_hold_seconds";
const WAITERS: &str = "redis_lock_waiters";
const ACQUISITIONS: &str = "redis_lock_acquisitions";
const RENEWALS: &str = "redis_lock_renewals";
const RENEW_FAILURES: &str = "redis_lock_renew_failures";
const LOSSES: &str = "redis_lock_losses";

static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// In the order of [`Outcome`].
const OUTCOMES: [&str; 7] = [
    "acquired",
    "busy",
    "done",
    "unavailable",
    "invalid",
    "lost",
    "cancelled",
];

/// In the order of [`LostReason`]. A forked process reports none.
const REASONS: [&str; 4] = ["expired", "taken_away", "max_hold", "shutdown"];

fn describe() {
    metrics::describe_histogram!(WAIT, Unit::Seconds, "Time spent waiting for a lock.");
    metrics::describe_histogram!(HOLD, Unit::Seconds, "Time for which a lock was held.");
    metrics::describe_gauge!(WAITERS, "Requests that are waiting for a lock.");
    metrics::describe_counter!(ACQUISITIONS, "Requests for a lock, by outcome.");
    metrics::describe_counter!(RENEWALS, "Lease renewals that were confirmed.");
    metrics::describe_counter!(RENEW_FAILURES, "Lease renewals that failed.");
    metrics::describe_counter!(LOSSES, "Locks that ended before their holder was done.");
}

/// One site's `lock_name`, and the series that every request touches. Making those anew would cost
/// more than recording does, even with no recorder.
struct Series {
    name: Arc<str>,
    wait: Key,
    hold: Key,
    acquisitions: [Key; OUTCOMES.len()],
}

impl Series {
    /// Also starts the series that alerts are on, because Prometheus sees an increase only in a
    /// series that it has already seen at zero.
    fn new(site: Site) -> Self {
        let name = Arc::<str>::from(site.to_string());
        describe();
        for series in [RENEWALS, RENEW_FAILURES] {
            counter!(series, "lock_name" => name.clone()).increment(0);
        }
        for reason in REASONS {
            counter!(LOSSES, "lock_name" => name.clone(), "reason" => reason).increment(0);
        }
        let label = || Label::new("lock_name", name.clone());
        let with_outcome = |outcome| vec![label(), Label::new("outcome", outcome)];
        Self {
            wait: Key::from_parts(WAIT, vec![label()]),
            hold: Key::from_parts(HOLD, vec![label()]),
            acquisitions: OUTCOMES.map(|it| Key::from_parts(ACQUISITIONS, with_outcome(it))),
            name,
        }
    }

    fn of(site: Site) -> Rc<Self> {
        thread_local! {
            static BY_SITE: RefCell<HashMap<Site, Rc<Series>>> = RefCell::default();
        }
        // A guard may be dropped while its thread's locals are being destroyed.
        if let Ok(Some(series)) = BY_SITE.try_with(|all| all.borrow().get(&site).cloned()) {
            return series;
        }
        let series = Rc::new(Self::new(site));
        let _ = BY_SITE.try_with(|all| all.borrow_mut().insert(site, Rc::clone(&series)));
        series
    }
}

fn name_of(site: Site) -> Arc<str> {
    Arc::clone(&Series::of(site).name)
}

pub(super) fn waited(site: Site, outcome: Outcome, duration: Duration) {
    let series = Series::of(site);
    let acquisitions = &series.acquisitions[outcome as usize];
    with_recorder(|recorder| {
        (recorder.register_histogram(&series.wait, &METADATA)).record(duration);
        (recorder.register_counter(acquisitions, &METADATA)).increment(1);
    });
}

/// Counts in the gauge of waiters until it is dropped.
pub(crate) struct CountedWaiter(Gauge);

impl CountedWaiter {
    pub fn new(site: Site) -> Self {
        let waiters = gauge!(WAITERS, "lock_name" => name_of(site));
        waiters.increment(1);
        Self(waiters)
    }
}

impl Drop for CountedWaiter {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

pub(super) fn held(site: Site, duration: Duration) {
    let series = Series::of(site);
    with_recorder(|recorder| recorder.register_histogram(&series.hold, &METADATA)).record(duration);
}

pub(super) fn renewed(site: Site) {
    counter!(RENEWALS, "lock_name" => name_of(site)).increment(1);
}

pub(super) fn renewal_failed(site: Site) {
    counter!(RENEW_FAILURES, "lock_name" => name_of(site)).increment(1);
}

pub(super) fn lost(site: Site, reason: LostReason) {
    let reason = REASONS[reason as usize];
    counter!(LOSSES, "lock_name" => name_of(site), "reason" => reason).increment(1);
}

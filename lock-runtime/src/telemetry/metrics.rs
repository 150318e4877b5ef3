//! The series reported through the `metrics` facade.

use std::cell::RefCell;
use std::panic::Location;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use metrics::{Counter, Histogram, Key, Label, Unit};

use super::Outcome;
use super::handle::Kept;
use crate::caller::Site;
use crate::error::LostReason;

const WAIT: &str = "redis_lock_wait_seconds";
const HOLD: &str = "redis_lock_hold_seconds";
const ACQUISITIONS: &str = "redis_lock_acquisitions";
const RENEWALS: &str = "redis_lock_renewals";
const RENEW_FAILURES: &str = "redis_lock_renew_failures";
const LOSSES: &str = "redis_lock_losses";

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

/// In the order of [`LostReason`].
const REASONS: [&str; 4] = ["expired", "taken_away", "max_hold", "shutdown"];

/// One site's series, on one thread.
struct Series {
    wait: Kept<Histogram>,
    hold: Kept<Histogram>,
    acquisitions: [Kept<Counter>; OUTCOMES.len()],
    renewals: Kept<Counter>,
    renew_failures: Kept<Counter>,
    losses: [Kept<Counter>; REASONS.len()],
}

impl Series {
    fn new(site: Site) -> Self {
        let lock_name = Label::new("lock_name", site.to_string());
        let plain = |name| Key::from_parts(name, vec![lock_name.clone()]);
        let labelled = |name, label, value: &'static str| {
            let labels = vec![lock_name.clone(), Label::new(label, value)];
            Kept::new(&Key::from_parts(name, labels))
        };
        let mut series = Self {
            wait: Kept::new(&plain(WAIT)),
            hold: Kept::new(&plain(HOLD)),
            acquisitions: OUTCOMES.map(|outcome| labelled(ACQUISITIONS, "outcome", outcome)),
            renewals: Kept::new(&plain(RENEWALS)),
            renew_failures: Kept::new(&plain(RENEW_FAILURES)),
            losses: REASONS.map(|reason| labelled(LOSSES, "reason", reason)),
        };
        describe();
        // Prometheus sees an increase only in a series that it has already seen at zero.
        let alerting = [&mut series.renewals, &mut series.renew_failures];
        for counter in alerting.into_iter().chain(&mut series.losses) {
            counter.get(Instant::now()).increment(0);
        }
        series
    }
}

fn describe() {
    metrics::describe_histogram!(WAIT, Unit::Seconds, "Time spent waiting for a lock.");
    metrics::describe_histogram!(HOLD, Unit::Seconds, "Time for which a lock was held.");
    metrics::describe_counter!(ACQUISITIONS, "Requests for a lock, by outcome.");
    metrics::describe_counter!(RENEWALS, "Lease renewals that were confirmed.");
    metrics::describe_counter!(RENEW_FAILURES, "Lease renewals that failed.");
    metrics::describe_counter!(LOSSES, "Locks that ended before their holder was done.");
}

fn with_series(site: Site, record: impl FnOnce(&mut Series, Instant)) {
    type Addresses = (*const Location<'static>, Option<*const str>);
    thread_local! {
        static SERIES: RefCell<HashMap<Addresses, Series>> = RefCell::default();
    }
    let addresses = (
        std::ptr::from_ref(site.location),
        site.template.map(std::ptr::from_ref),
    );
    // A guard may be dropped while its thread's locals are being destroyed.
    let _ = SERIES.try_with(|series| {
        let mut series = series.borrow_mut();
        record(
            series.entry(addresses).or_insert_with(|| Series::new(site)),
            Instant::now(),
        );
    });
}

pub(super) fn waited(site: Site, outcome: Outcome, duration: Duration) {
    with_series(site, |series, now| {
        series.wait.get(now).record(duration);
        series.acquisitions[outcome as usize].get(now).increment(1);
    });
}

pub(super) fn held(site: Site, duration: Duration) {
    with_series(site, |series, now| series.hold.get(now).record(duration));
}

pub(super) fn renewed(site: Site) {
    with_series(site, |series, now| series.renewals.get(now).increment(1));
}

pub(super) fn renewal_failed(site: Site) {
    with_series(site, |series, now| {
        series.renew_failures.get(now).increment(1);
    });
}

pub(super) fn lost(site: Site, reason: LostReason) {
    with_series(site, |series, now| {
        series.losses[reason as usize].get(now).increment(1);
    });
}

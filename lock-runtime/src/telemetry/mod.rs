//! Log events and metrics. A healthy lock logs nothing above debug.

#[cfg(feature = "metrics")]
mod handle;
#[cfg(feature = "metrics")]
mod metrics;

use std::time::Duration;

use tracing::{debug, warn};

use crate::caller::Site;
use crate::error::{LockError, LostReason};
use crate::store::StoreError;

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Acquired,
    Busy,
    Done,
    Unavailable,
    Invalid,
    Lost,
    Cancelled,
}

/// Records one request's wait when it is dropped, so that a cancelled wait counts too.
pub(crate) struct Waiting {
    site: Site,
    outcome: Outcome,
    #[cfg(feature = "metrics")]
    since: tokio::time::Instant,
}

impl Waiting {
    pub fn start(site: Site) -> Self {
        Self {
            site,
            outcome: Outcome::Cancelled,
            #[cfg(feature = "metrics")]
            since: tokio::time::Instant::now(),
        }
    }

    pub fn finish(mut self, error: Option<&LockError>) {
        self.outcome = match error {
            None => Outcome::Acquired,
            Some(LockError::Busy { .. }) => Outcome::Busy,
            Some(LockError::Done { .. }) => Outcome::Done,
            Some(LockError::Lost { .. }) => Outcome::Lost,
            Some(LockError::Invalid { .. } | LockError::NotInitialized) => Outcome::Invalid,
            Some(error @ LockError::Unavailable { .. }) => {
                warn!(lock_name = %self.site, %error, "cannot acquire a lock");
                Outcome::Unavailable
            }
        };
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        debug!(lock_name = %self.site, outcome = ?self.outcome, "finished waiting for a lock");
        #[cfg(feature = "metrics")]
        metrics::waited(self.site, self.outcome, self.since.elapsed());
    }
}

pub(crate) fn released(site: Site, held_for: Duration) {
    debug!(lock_name = %site, ?held_for, "released a lock");
    #[cfg(feature = "metrics")]
    metrics::held(site, held_for);
}

pub(crate) fn release_failed(key: &str, error: &StoreError) {
    let cause = &*error.message;
    warn!(key, cause, "gave up releasing a lock; its lease frees it");
}

pub(crate) fn renewed(site: Site) {
    tracing::trace!(lock_name = %site, "renewed a lease");
    #[cfg(feature = "metrics")]
    metrics::renewed(site);
}

/// Only the first failure of a run is a warning, or an outage would flood the log.
pub(crate) fn renewal_failed(site: Site, key: &str, error: &StoreError, is_first: bool) {
    let cause = &*error.message;
    if is_first {
        warn!(lock_name = %site, key, cause, "cannot renew a lease; retrying until it ends");
    } else {
        debug!(lock_name = %site, key, cause, "still cannot renew a lease");
    }
    #[cfg(feature = "metrics")]
    metrics::renewal_failed(site);
}

pub(crate) fn lost(site: Site, key: &str, reason: LostReason) {
    warn!(lock_name = %site, key, %reason, "lost a lock");
    #[cfg(feature = "metrics")]
    metrics::lost(site, reason);
}

//! The ownership of a hold, and the ways to give it up.

use std::sync::Arc;
use std::time::Duration;

use super::Table;
use super::line::{Call, Line, Occasion};
use super::releases::PendingRelease;
use crate::caller::Site;
use crate::clock::Moment;
use crate::deadline::Deadline;
use crate::error::LostReason;
use crate::telemetry;
use crate::watchdog::{Hold, Status, Tenant};

/// How long a caller waits for the release of a lock whose lease is over or nearly so.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);

/// Dropping a grant gives the hold to the next waiter in this process, or releases it.
pub(crate) struct Grant {
    table: Arc<Table>,
    hold: Arc<Hold>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Held,
    /// Given up, but the store has not confirmed that.
    Unreleased,
    Ended,
}

impl Grant {
    pub(super) fn new(table: &Arc<Table>, hold: Arc<Hold>) -> Self {
        table.lifecycle.grant_made();
        Self {
            table: Arc::clone(table),
            hold,
            stage: Stage::Held,
        }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn hold(&self) -> &Arc<Hold> {
        &self.hold
    }

    /// Takes over a grant that was handed on, unless it has gone stale on the way.
    pub(super) fn adopt(self, site: Site) -> Option<Self> {
        self.hold.remaining(&self.table.clock).ok()?;
        let now = self.table.clock.now();
        let mut state = self.hold.state();
        if now >= state.adopt_by() || state.status != Status::Held {
            return None;
        }
        state.tenant = Tenant::new(site, now);
        drop(state);
        Some(self)
    }

    /// Has the release, whenever it comes, leave the request's done marker.
    pub fn mark_done(&self) {
        self.hold.state().is_done = true;
    }

    /// Gives the hold up and waits, for a bounded time, until the store has confirmed that. If it
    /// has not, dropping the grant carries on in the background.
    ///
    /// Fails if the store's answer comes within the lease and says that the hold was gone.
    pub async fn release(&mut self) -> Result<(), LostReason> {
        let remaining = self.hold.remaining(&self.table.clock);
        self.give_up();
        if self.stage == Stage::Ended {
            return Ok(());
        }
        let Table {
            store,
            clock,
            timeout,
            ..
        } = &*self.table;
        let patience = LEAST_PATIENCE.max(remaining.unwrap_or_default());
        // A reply ends within the timeout by itself.
        let deadline = if patience < *timeout {
            Deadline::after(patience)
        } else {
            Deadline::NEVER
        };
        let Some(Ok(was_held)) = deadline.bound(store.release(self.hold.release())).await else {
            return Ok(());
        };
        self.stage = Stage::Ended;
        if !was_held && remaining.and(self.hold.remaining(clock)).is_ok() {
            let site = self.hold.state().tenant.site;
            telemetry::lost(site, &self.hold.key, LostReason::TakenAway);
            return Err(LostReason::TakenAway);
        }
        Ok(())
    }

    /// Hands the hold on, or stops its renewals.
    fn give_up(&mut self) {
        if self.stage != Stage::Held {
            return;
        }
        let now = self.table.clock.now();
        let tenant = self.hold.state().tenant;
        if !tenant.has_left {
            telemetry::released(tenant.site, now - tenant.since);
        }
        self.stage = if self.hand_off(now) {
            Stage::Ended
        } else {
            self.table.watchdog.give_up(&self.hold);
            Stage::Unreleased
        };
    }

    fn hand_off(&self, now: Moment) -> bool {
        let state = self.hold.state();
        let (class, adopt_by) = (state.class, state.adopt_by());
        let is_fresh = state.status == Status::Held
            && now < state.turn_ends.min(state.validity.ends())
            && self.table.lifecycle.is_open();
        let token = state.token.next().filter(|_| is_fresh);
        drop(state);

        let call = |token| {
            let mut state = self.hold.state();
            (state.token, state.tenant.has_left) = (token, true);
            Call::Hold(Self::new(&self.table, Arc::clone(&self.hold)))
        };
        let hand_off = |line: Option<&mut Line>, occasion: &mut Occasion| {
            let handed = line
                .zip(token)
                .is_some_and(|(line, token)| line.call_front(|| call(token), occasion));
            if !handed {
                occasion.turn_ends = Moment::START;
            }
            handed
        };
        let handed = class.hands_off()
            && self
                .table
                .lines
                .update(&self.hold.key, class, now, hand_off);
        if handed {
            self.table.watchdog.visit_by(&self.hold, adopt_by);
        }
        handed
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.give_up();
        if self.stage == Stage::Unreleased {
            let ttl = self.hold.state().class.terms.first_ttl();
            drop(PendingRelease::new(&self.table, self.hold.release(), ttl));
        }
        self.table.lifecycle.grant_ended();
    }
}

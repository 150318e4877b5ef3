//! One request's wait for one key, from joining a line to a grant or a failure.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::line::{Call, Line, Occasion, Parting, Spot, Ticket};
use super::seat::Seat;
use super::{Grant, Table, Want};
use crate::clock::Moment;
use crate::deadline::Deadline;
use crate::failure::Failure;
use crate::store::{Key, StoreError};

/// How long a failed request stays to see its leftovers removed.
const TIDY_UP_TIME: Duration = Duration::from_millis(100);

impl Table {
    /// Ends by the want's deadline plus the timeout. `holding` is what the caller's chain holds.
    pub async fn acquire(
        self: &Arc<Self>,
        want: &Want,
        holding: Vec<Key>,
    ) -> Result<Grant, Failure> {
        let _listed = self
            .waits
            .list(self.next_id(), want, holding, self.clock.now());
        let cutoff = want.deadline.plus(self.timeout);
        let outcome = {
            let closed = pin!(self.lifecycle.closed());
            let waiting = pin!(self.wait_past_own_releases(want));
            match cutoff.bound(select(closed, waiting)).await {
                Some(Either::Right((outcome, _))) if self.lifecycle.is_open() => outcome,
                Some(_) => return Err(Failure::shut_down()),
                None => Err(StoreError::unanswered(self.timeout).into()),
            }
        };
        if matches!(outcome, Err(Failure::Store(_))) {
            let leftovers = self.releases.pending_for(&want.key);
            let settled = pin!(self.releases.settled(&want.key, &leftovers));
            Deadline::after(TIDY_UP_TIME)
                .min(cutoff)
                .bound(settled)
                .await;
        }
        outcome
    }

    /// A lock that this client gave up before the request began must not be what refuses it.
    async fn wait_past_own_releases(self: &Arc<Self>, want: &Want) -> Result<Grant, Failure> {
        let mut has_earlier = !self.releases.pending_for(&want.key).is_empty();
        loop {
            let outcome = Waiter::new(self, want).wait().await;
            match outcome {
                Err(Failure::Busy { .. }) if has_earlier => {
                    // An earlier release may have passed the lock to the bid that just gave up.
                    let all = self.releases.pending_for(&want.key);
                    self.releases.settled(&want.key, &all).await;
                    has_earlier = false;
                }
                outcome => return outcome,
            }
        }
    }
}

/// Dropping a waiter, at any await point, passes on whatever it had been given.
struct Waiter<'a> {
    table: &'a Arc<Table>,
    want: &'a Want,
    ticket: Ticket,
    place: Place,
    seat: Option<Box<Seat>>,
}

enum Place {
    /// In no line: it talks to the store for itself alone.
    Alone,
    Parked(Arc<Spot>),
    /// At the front of its line.
    Talking,
}

impl<'a> Waiter<'a> {
    fn new(table: &'a Arc<Table>, want: &'a Want) -> Self {
        // Only the server can order fair requests, and a single attempt has no time to queue.
        let (ticket, place) = if want.class.fair || want.deadline.has_passed() {
            (0, Place::Alone)
        } else {
            let (ticket, spot) = table.lines.join(&want.key, want.class, table.clock.now());
            (ticket, spot.map_or(Place::Talking, Place::Parked))
        };
        Self {
            table,
            want,
            ticket,
            place,
            seat: None,
        }
    }

    async fn wait(&mut self) -> Result<Grant, Failure> {
        if let Some(outcome) = self.wait_for_call().await {
            return outcome;
        }
        let outcome = self.talk().await;
        match &outcome {
            Ok(grant) => {
                let is_exclusive = self.want.class.kind.is_exclusive();
                let turn_ends = is_exclusive.then(|| grant.hold().state().turn_ends);
                self.part(Parting::Won, turn_ends.unwrap_or_default());
            }
            Err(failure) if !failure.may_pass() => self.part(Parting::Hopeless, Moment::START),
            Err(_) => {}
        }
        outcome
    }

    /// Stays parked until there is an outcome, or (`None`) until it is time to ask the store.
    async fn wait_for_call(&mut self) -> Option<Result<Grant, Failure>> {
        let Place::Parked(spot) = &self.place else {
            return None;
        };
        let deadline = self.want.deadline;
        let mut wake_by = deadline;
        let call = loop {
            wake_by.bound(pin!(spot.bell.notified())).await;
            if let Some(call) = spot.take_call() {
                break call;
            }
            if deadline.has_passed() {
                return self.leave_parking().map(Err);
            }
            let look_in = self.want.in_line(self.table, |line, occasion| {
                Some(line?.next_look(self.ticket, occasion)? - occasion.now)
            });
            wake_by = deadline.min(look_in.map_or(Deadline::NEVER, Deadline::after));
        };
        self.answer(call)?.adopt(self.want.site).map(Ok)
    }

    fn answer(&mut self, call: Call) -> Option<Grant> {
        match call {
            Call::Talk(seat) => {
                (self.place, self.seat) = (Place::Talking, seat);
                None
            }
            Call::Hold(grant) => {
                self.place = Place::Alone;
                Some(grant)
            }
        }
    }

    /// Returns the line's recent failure. A grant that arrived at the last moment is passed on.
    fn leave_parking(&mut self) -> Option<Failure> {
        let Place::Parked(spot) = &self.place else {
            return None;
        };
        let failure = self.want.in_line(self.table, |line, occasion| {
            line?.unpark(self.ticket, occasion.now)
        });
        match spot.take_call() {
            Some(call) => drop(self.answer(call)),
            None => self.place = Place::Alone,
        }
        failure
    }

    async fn talk(&mut self) -> Result<Grant, Failure> {
        let (table, want) = (self.table, self.want);
        let leads_line = matches!(self.place, Place::Talking);
        let has_followers =
            || want.in_line(table, |line, _| line.is_some_and(|line| line.has_parked()));
        let seat = self.seat.get_or_insert_with(|| Seat::new(table, want));
        loop {
            let is_over = want.deadline.has_passed();
            // A last attempt gives up the place in the server's queue, unless followers need it.
            let keeps_place = !is_over || (leads_line && has_followers());
            match seat.standing_failure() {
                Some(_) if !is_over => {
                    seat.pause(want.deadline).await;
                    continue;
                }
                Some(failure) if keeps_place => return Err(failure.clone()),
                _ => {}
            }
            let failure = match seat.attempt(keeps_place, want.site).await {
                Err(failure) if failure.may_pass() => failure,
                outcome => return outcome,
            };
            if leads_line {
                want.in_line(table, |line, occasion| {
                    line.map(|line| line.note_failure(failure.clone(), occasion.now))
                });
            }
            if want.deadline.has_passed() {
                return Err(failure);
            }
        }
    }

    /// Leaves the front of the line, and starts the turn that it won, if any.
    fn part(&mut self, parting: Parting, turn_ends: Moment) {
        let place = std::mem::replace(&mut self.place, Place::Alone);
        let was_talking = matches!(place, Place::Talking);
        if was_talking || turn_ends != Moment::START {
            self.want.in_line(self.table, |line, occasion| {
                occasion.turn_ends = occasion.turn_ends.max(turn_ends);
                if let Some(line) = line.filter(|_| was_talking) {
                    line.part(self.ticket, parting, &mut self.seat, occasion);
                }
            });
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave_parking();
        self.part(Parting::GaveUp, Moment::START);
    }
}

impl Want {
    fn in_line<T>(
        &self,
        table: &Table,
        change: impl FnOnce(Option<&mut Line>, &mut Occasion) -> T,
    ) -> T {
        table
            .lines
            .update(&self.key, self.class, table.clock.now(), change)
    }
}

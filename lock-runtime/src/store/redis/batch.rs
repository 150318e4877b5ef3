//! Packs operations into script calls, and deals the replies out again.

use std::time::Duration;

use redis::Cmd;
use tokio::sync::oneshot;

use super::Server;
use super::names::{self, Names};
use super::scripts::{self, BATCH, Outcome, RENEW, Scope};
use super::session::{Session, to_error};
use super::topology::{Answer, Call};
use crate::lease::whole_millis;
use crate::store::{
    Attempt, Bid, Key, Kind, RENEWALS_PER_BATCH, Refusal, Release, Renewal, Severity, StoreError,
    Verdict,
};

/// These keep one script to a millisecond or two of the server's time.
const OPERATIONS_PER_CALL: usize = 128;
const KEY_BYTES_PER_CALL: usize = 48 * 1024;

pub(super) type Responder<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Operation {
    Release(Release, Responder<bool>),
    Acquire(Attempt, Responder<Verdict>),
    Raise(Key, u64, Responder<()>),
    Renew(Renewal, Responder<bool>),
}

impl Operation {
    fn key(&self) -> &str {
        match self {
            Self::Release(Release { bid, .. }, _)
            | Self::Acquire(Attempt { bid, .. }, _)
            | Self::Renew(Renewal { bid, .. }, _) => &bid.key,
            Self::Raise(key, ..) => key,
        }
    }

    /// The order within a call. Releases go first, so that acquires find their keys free.
    fn rank(&self) -> u8 {
        match self {
            Self::Release(..) => 0,
            Self::Acquire(..) => 1,
            Self::Raise(..) => 2,
            Self::Renew(..) => 3,
        }
    }

    fn is_renewal(&self) -> bool {
        matches!(self, Self::Renew(..))
    }

    /// Renewals come in crowds. And others wait for the `WAIT` of a call that needs replicas, so
    /// that must not depend on one caller being polled.
    pub fn may_go_solo(&self, server: &Server) -> bool {
        !self.is_renewal()
            && !server
                .topology
                .needs_confirmation(server.names.slot(self.key()))
    }

    /// Whoever waited for such an attempt has since released its bid.
    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Acquire(_, responder) if responder.is_closed())
    }

    fn needs_confirmation(&self) -> bool {
        !matches!(self, Self::Release(Release { done_for: None, .. }, _))
    }

    /// Adds the holder's field and the request.
    fn write(&self, names: &Names, command: &mut Cmd, text: &mut Vec<u8>) {
        let (bid, ttl, number, flags): (&Bid, _, _, _) = match self {
            Self::Release(release, _) => {
                let flags = [(release.bar_stragglers, b'b'), (release.pass_on, b'p')];
                (&release.bid, release.done_for.unwrap_or_default(), 0, flags)
            }
            Self::Acquire(attempt, _) => {
                let flags = [(attempt.queue, b'q'), (attempt.unless_done, b'd')];
                (&attempt.bid, attempt.ttl, attempt.number, flags)
            }
            Self::Renew(renewal, _) => (&renewal.bid, renewal.ttl, 0, Default::default()),
            Self::Raise(..) => return,
        };
        text.clear();
        names.write_field(bid, text);
        command.arg(text.as_slice());

        text.clear();
        let mut digits = itoa::Buffer::new();
        if self.is_renewal() {
            text.extend((!bid.kind.is_exclusive()).then_some(b' '));
            text.extend_from_slice(digits.format(whole_millis(ttl)).as_bytes());
        } else {
            names::write_kind(bid.kind, text);
            for number in [whole_millis(ttl), number.into()] {
                text.push(b' ');
                text.extend_from_slice(digits.format(number).as_bytes());
            }
            text.push(b' ');
            text.extend(
                flags
                    .iter()
                    .filter(|(is_set, _)| *is_set)
                    .map(|(_, flag)| flag),
            );
        }
        command.arg(text.as_slice());
    }

    /// `success` is the stamp, or why a success does not count.
    fn answer(self, outcome: Option<&Outcome>, success: Result<u64, &StoreError>) {
        let success = success.map_err(StoreError::clone);
        match (self, outcome) {
            (Self::Acquire(_, responder), None) => {
                respond(responder, success.map(|stamp| Verdict::Granted { stamp }));
            }
            (Self::Acquire(attempt, responder), Some(outcome)) => {
                respond(responder, verdict(&attempt, outcome));
            }
            // An unconfirmed done marker is on the primary, and sending it again would add nothing.
            (Self::Release(_, responder), None | Some(Outcome::Gone)) => {
                respond(responder, Ok(outcome.is_none()));
            }
            (Self::Renew(_, responder), None) => respond(responder, success.map(|_| true)),
            (Self::Renew(_, responder), Some(Outcome::Gone)) => respond(responder, Ok(false)),
            (Self::Raise(.., responder), None) => respond(responder, success.map(drop)),
            (operation, Some(outcome)) => operation.fail(to_error(outcome)),
        }
    }

    fn fail(self, error: StoreError) {
        match self {
            Self::Release(_, responder) | Self::Renew(_, responder) => {
                respond(responder, Err(error));
            }
            Self::Acquire(_, responder) => respond(responder, Err(error)),
            Self::Raise(.., responder) => respond(responder, Err(error)),
        }
    }
}

fn respond<T>(responder: Responder<T>, answer: Result<T, StoreError>) {
    // Nobody may be waiting any more.
    let _ = responder.send(answer);
}

fn verdict(attempt: &Attempt, outcome: &Outcome) -> Result<Verdict, StoreError> {
    match (outcome, attempt.bid.kind) {
        (Outcome::Done, _) => Ok(Verdict::Done),
        (
            Outcome::Refused {
                holder,
                retry_in_ms,
            },
            _,
        ) => {
            let holder = (!holder.is_empty()).then(|| names::holder(holder.clone()));
            Ok(Verdict::Refused(Refusal {
                by_redisson: holder.as_ref().is_some_and(|holder| holder.label.is_none()),
                holder: holder.map(|holder| holder.label.unwrap_or(holder.id).into()),
                retry_in: Some(Duration::from_millis(*retry_in_ms)),
                bid_is_spent: false,
            }))
        }
        (Outcome::OtherCount(current), Kind::Semaphore(wanted)) => {
            Err(StoreError::other_max_holders(*current, wanted))
        }
        _ => Err(to_error(outcome)),
    }
}

/// Operations for one slot and one script.
struct Batch {
    slot: u16,
    operations: Vec<Operation>,
    key_bytes: usize,
}

impl Batch {
    fn of(slot: u16, operation: Operation) -> Self {
        Self {
            slot,
            key_bytes: operation.key().len(),
            operations: vec![operation],
        }
    }

    fn renews(&self) -> bool {
        self.operations[0].is_renewal()
    }

    fn has_room(&self, slot: u16, operation: &Operation, is_cluster: bool) -> bool {
        let most = match (self.renews(), is_cluster) {
            (false, _) => OPERATIONS_PER_CALL,
            (true, false) => RENEWALS_PER_BATCH,
            // A call with one key gets through even while its slot is being moved.
            (true, true) => 1,
        };
        self.slot == slot
            && self.renews() == operation.is_renewal()
            && self.operations.len() < most
            && self.key_bytes < KEY_BYTES_PER_CALL
    }

    fn into_call(mut self, session: &Session) -> Call {
        self.operations.sort_by_key(Operation::rank);
        let (names, operations, renews) = (&session.server.names, &self.operations, self.renews());
        let keyed =
            &operations[..operations.partition_point(|op| !matches!(op, Operation::Raise(..)))];
        let touches_one_key = matches!(&operations[0], Operation::Renew(renewal, _) if renewal.bid.kind.is_exclusive());
        let scope = Scope {
            slot: self.slot,
            needs_whole_slot: session.server.topology.is_cluster() && !touches_one_key,
        };
        let script = if renews { &*RENEW } else { &*BATCH };
        let (mut command, echo) =
            scripts::start_call(script, names, &scope, keyed.iter().map(Operation::key));

        let (mut releases, mut least_stamp, mut patience) = (0_usize, 0, None::<Duration>);
        for operation in operations {
            match operation {
                Operation::Release(..) => releases += 1,
                Operation::Raise(_, stamp, _) => least_stamp = least_stamp.max(*stamp),
                Operation::Renew(renewal, _) => {
                    patience = Some(
                        patience.map_or(renewal.patience, |least| least.min(renewal.patience)),
                    );
                }
                Operation::Acquire(..) => {}
            }
        }
        if !renews {
            command.arg(releases).arg(least_stamp);
        }
        let mut text = Vec::with_capacity(64);
        for operation in keyed {
            operation.write(names, &mut command, &mut text);
        }
        let session = session.clone();
        Call {
            slot: self.slot,
            script,
            command,
            confirm: operations.iter().any(Operation::needs_confirmation),
            patience,
            done: Box::new(move |answer| self.deal_out(&session, answer, &echo)),
        }
    }

    fn deal_out(self, session: &Session, answer: Result<Answer, StoreError>, echo: &str) {
        let (reply, unconfirmed) =
            match answer.and_then(|answer| session.read(answer, self.slot, echo)) {
                Ok(read) => read,
                Err(error) => return self.fail(session, &error),
            };
        let success = unconfirmed.as_ref().map_or(Ok(reply.stamp), Err);
        let mut by_place = vec![None; self.operations.len() + 1];
        for (place, outcome) in &reply.outcomes {
            if let Some(entry) = by_place.get_mut(*place)
                && !matches!(outcome, Outcome::Notice(_))
            {
                *entry = Some(outcome);
            }
        }
        for (operation, place) in self.operations.into_iter().zip(1..) {
            let is_raise = matches!(operation, Operation::Raise(..));
            operation.answer(by_place[if is_raise { 0 } else { place }], success);
        }
    }

    fn fail(self, session: &Session, error: &StoreError) {
        // An ACL turns a whole call away for one forbidden key.
        if error.severity == Severity::Permanent && !error.may_have_run && self.operations.len() > 1
        {
            let singles = self
                .operations
                .into_iter()
                .map(|op| Self::of(self.slot, op).into_call(session));
            let (calls, links) = (singles.collect(), session.links.clone());
            tokio::spawn(async move { links.run(calls).await });
        } else {
            self.operations
                .into_iter()
                .for_each(|operation| operation.fail(error.clone()));
        }
    }
}

/// Within a slot, operations keep their order, which a fair lock depends on.
pub(super) fn pack(session: &Session, operations: impl Iterator<Item = Operation>) -> Vec<Call> {
    let server = &session.server;
    let wanted = operations.filter(|operation| !operation.is_abandoned());
    let mut placed: Vec<_> = wanted.map(|op| (server.names.slot(op.key()), op)).collect();
    placed.sort_by_key(|(slot, operation)| (*slot, operation.is_renewal()));

    let mut batches: Vec<Batch> = Vec::new();
    for (slot, operation) in placed {
        match batches.last_mut() {
            Some(batch) if batch.has_room(slot, &operation, server.topology.is_cluster()) => {
                batch.key_bytes += operation.key().len();
                batch.operations.push(operation);
            }
            _ => batches.push(Batch::of(slot, operation)),
        }
    }
    batches
        .into_iter()
        .map(|batch| batch.into_call(session))
        .collect()
}

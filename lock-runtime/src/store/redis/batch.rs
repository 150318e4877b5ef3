//! Operations that one script call performs, and how its reply is dealt out to them.

use std::sync::Arc;

use redis::Cmd;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::form::{Form, Verb};
use super::names::{self, Echo, Text};
use super::operation::Operation;
use super::scripts::{self, Outcome, Scope};
use super::session::Session;
use super::topology::{Answer, Call, Payload};
use crate::store::{Severity, StoreError};

/// With the limits of a [`Form`], this keeps a script to a millisecond or two of the server's time.
const KEY_BYTES_PER_CALL: usize = 48 * 1024;

pub(super) struct Batch {
    pub form: Form,
    /// On a cluster there is seldom more than one.
    operations: SmallVec<[Operation; 1]>,
    key_bytes: usize,
}

impl Batch {
    pub fn new(form: Form, first: Operation) -> Self {
        Self {
            form,
            key_bytes: first.key().len(),
            operations: SmallVec::from_buf([first]),
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.key_bytes += operation.key().len();
        self.operations.push(operation);
    }

    pub fn has_room(&self, is_cluster: bool) -> bool {
        self.operations.len() < self.form.most_operations(is_cluster)
            && self.key_bytes < KEY_BYTES_PER_CALL
    }

    /// The call's timeout runs from `start`.
    pub fn into_call(self, session: &Arc<Session>, start: Instant) -> Call {
        let (form, echo) = (self.form, session.server.names.echo());
        let command = match form.verb {
            Verb::Raise => self.raise_command(session, echo),
            _ => self.lock_command(session, echo),
        };
        let session = Arc::clone(session);
        Call {
            slot: form.slot,
            payload: Payload::Script(form.script(), command),
            confirm: form.needs_replicas(),
            patience: self.operations.iter().filter_map(Operation::patience).min(),
            done: Box::new(move |answer| self.deal_out(&session, answer, echo, start)),
        }
    }

    fn start_command(&self, session: &Session, echo: Echo, locks: &[Operation]) -> Cmd {
        let server = &session.server;
        let scope = Scope {
            slot: self.form.slot,
            needs_whole_slot: server.topology.is_cluster() && !self.form.touches_only_its_keys(),
        };
        let locks = locks.iter().map(|operation| &**operation.key());
        scripts::start_call(self.form.script(), &server.names, &scope, echo, locks)
    }

    /// One stamp serves a whole slot, so the highest raise stands for all.
    fn raise_command(&self, session: &Session, echo: Echo) -> Cmd {
        let mut command = self.start_command(session, echo, &self.operations[..1]);
        command.arg(self.operations.iter().filter_map(Operation::stamp).max());
        command
    }

    fn lock_command(&self, session: &Session, echo: Echo) -> Cmd {
        let mut command = self.start_command(session, echo, &self.operations);
        let mut text: Text = self.form.flags().collect();
        command
            .arg(names::kind(self.form.kind).as_slice())
            .arg(self.form.ttl_ms)
            .arg(text.as_slice());
        for bid in self.operations.iter().filter_map(Operation::bid) {
            text.clear();
            session.server.names.write_field(bid, &mut text);
            command.arg(text.as_slice());
        }
        if self.form.is_numbered() {
            for number in self.operations.iter().filter_map(Operation::attempt_number) {
                command.arg(number);
            }
        }
        command
    }

    fn deal_out(
        self,
        session: &Arc<Session>,
        answer: Result<Answer, StoreError>,
        echo: Echo,
        start: Instant,
    ) {
        let read = answer.and_then(|answer| session.read(answer, self.form.slot, echo));
        let (reply, unconfirmed) = match read {
            Ok(read) => read,
            Err(error) => return self.fail(session, &error, start),
        };
        let success = unconfirmed.as_ref().map_or(Ok(reply.stamp), Err);
        let is_for_a_lock = |(_, outcome): &&(_, _)| !matches!(outcome, Outcome::Notice(_));
        let mut outcomes = reply.outcomes.iter().filter(is_for_a_lock).peekable();
        for (operation, place) in self.operations.into_iter().zip(1..) {
            let outcome = outcomes.next_if(|(about, _)| *about == place);
            operation.answer(outcome.map(|(_, outcome)| outcome), success);
        }
    }

    fn fail(self, session: &Arc<Session>, error: &StoreError, start: Instant) {
        // An ACL turns a whole call away for one forbidden key.
        if error.severity == Severity::Permanent && !error.may_have_run && self.operations.len() > 1
        {
            let alone = |operation| Self::new(self.form, operation).into_call(session, start);
            session.send_behind(self.operations.into_iter().map(alone).collect(), start);
        } else {
            for operation in self.operations {
                operation.fail(error.clone());
            }
        }
    }
}

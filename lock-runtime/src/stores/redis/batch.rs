//! Operations that one call performs, and how its reply is dealt out to them.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::batch_key::{BatchKey, OperationKind};
use super::names::{self, Echo, Text};
use super::operation::Operation;
use super::plain_release::{self, Progress};
use super::scripts::{self, Outcome, Scope};
use super::session::Session;
use super::topology::{Answer, Call, CallBody, Done};
use super::wire::{Cmd, Value};
use crate::store::{Severity, StoreError};

/// With the limits of a [`BatchKey`], this keeps a script to a millisecond or two of the server's time.
const BYTES_PER_CALL: usize = 48 * 1024;

pub(super) struct Batch {
    pub common: BatchKey,
    /// On a cluster there is seldom more than one.
    operations: SmallVec<Operation, 1>,
    bytes: usize,
}

impl Batch {
    pub fn new(batch_key: BatchKey, first: Operation) -> Self {
        Self {
            common: batch_key,
            bytes: first.bytes(),
            operations: SmallVec::from([first]),
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.bytes += operation.bytes();
        self.operations.push(operation);
    }

    pub fn has_room(&self, is_cluster: bool) -> bool {
        self.operations.len() < self.common.most_operations(is_cluster)
            && self.bytes < BYTES_PER_CALL
    }

    /// The call's timeout runs from `start`.
    pub fn into_call(self, session: &Arc<Session>, start: Instant) -> Call {
        let (batch_key, names) = (self.common, &session.server.names);
        let sharding = names.topology.sharding();
        let patience = self.operations.iter().filter_map(Operation::patience).min();
        let session = Arc::clone(session);
        let (body, done): (_, Done) = if batch_key.operation == OperationKind::PlainRelease {
            let commands = plain_release::commands(names, batch_key.slot, &self.operations);
            let done = move |answer| self.follow_up(&session, answer, start);
            (CallBody::Commands(commands), Box::new(done))
        } else {
            let echo = names.echo();
            let body = CallBody::Script(batch_key.script(), self.command(&session, echo));
            let done = move |answer| self.distribute(&session, answer, echo, start);
            (body, Box::new(done))
        };
        Call {
            slot: batch_key.slot,
            sharding,
            body,
            confirm: batch_key.needs_replicas(),
            patience,
            done,
        }
    }

    fn start_command(&self, session: &Session, echo: Echo) -> Cmd {
        let server = &session.server;
        let scope = Scope {
            slot: self.common.slot,
            needs_whole_slot: server.topology.uses_slots() && !self.common.touches_only_its_keys(),
        };
        let locks = self.operations.iter().map(|operation| &**operation.key());
        scripts::start_call(self.common.script(), &server.names, &scope, echo, locks)
    }

    fn command(&self, session: &Session, echo: Echo) -> Cmd {
        let mut command = self.start_command(session, echo);
        let mut text: Text = self.common.flags().collect();
        if self.common.operation == OperationKind::Release
            && !session.server.topology.wakes_redisson
        {
            text.push(b'n');
        }
        // One stamp serves a whole slot, so the highest that is asked for satisfies all.
        if let Some(stamp) = self
            .operations
            .iter()
            .filter_map(Operation::min_stamp)
            .max()
        {
            text.extend_from_slice_copy(itoa::Buffer::new().format(stamp).as_bytes());
        }
        command
            .arg(names::kind(self.common.kind).as_slice())
            .arg(self.common.ttl_ms)
            .arg(text.as_slice());
        for acquisition in self.operations.iter().map(Operation::acquisition) {
            text.clear();
            session.server.names.write_field(acquisition, &mut text);
            command.arg(text.as_slice());
        }
        for (_, extra) in self.operations.iter().filter_map(Operation::extra) {
            command.arg(&*extra);
        }
        command
    }

    fn distribute(
        self,
        session: &Arc<Session>,
        answer: Result<Answer, StoreError>,
        echo: Echo,
        start: Instant,
    ) {
        let read = answer.and_then(|answer| session.read(answer, self.common.slot, echo));
        let (reply, unconfirmed) = match read {
            Ok(read) => read,
            Err(error) => return self.fail(session, &error, start),
        };
        let success = unconfirmed.as_ref().map_or(Ok(reply.stamp), Err);
        let is_for_a_lock = |(_, outcome): &&(_, _)| !matches!(outcome, Outcome::Notice(_));
        let mut outcomes = reply.outcomes.iter().filter(is_for_a_lock).peekable();
        for (operation, index) in self.operations.into_iter().zip(1..) {
            let outcome = outcomes.next_if(|(about, _)| *about == index);
            let outcome = outcome.map(|(_, outcome)| outcome);
            operation.answer(&session.server, outcome, success, start.into_std());
        }
    }

    /// Answers the releases that plain commands have settled, and sends the rest to the script.
    fn follow_up(self, session: &Arc<Session>, answer: Result<Answer, StoreError>, start: Instant) {
        let (server, plain) = (&session.server, &session.server.plain_releases);
        let replies = match answer.map(|answer| answer.value) {
            Ok(Value::Array(replies)) => replies,
            Ok(_) => unreachable!("commands are answered with an array"),
            Err(error) => return self.fail(session, &error, start),
        };
        let progress = plain.read(&replies, self.operations.len());
        // By `was_held`.
        let mut unsettled: [Option<Self>; 2] = [None, None];
        for (release, progress) in self.operations.into_iter().zip(progress) {
            let Progress::NeedsScript { was_held } = progress else {
                let outcome = matches!(progress, Progress::WasGone).then_some(&Outcome::Gone);
                release.answer(server, outcome, Ok(0), start.into_std());
                continue;
            };
            plain.note_contention(release.key());
            let batch_key = self.common.after_plain(was_held);
            match &mut unsettled[usize::from(was_held)] {
                Some(batch) => batch.push(release),
                none => *none = Some(Self::new(batch_key, release)),
            }
        }
        let into_call = |batch: Self| batch.into_call(session, start);
        let calls = unsettled.into_iter().flatten().map(into_call);
        session.send_behind(calls.collect(), start);
    }

    fn fail(self, session: &Arc<Session>, error: &StoreError, start: Instant) {
        // An ACL turns a whole call away for one forbidden key.
        if error.severity == Severity::Permanent && !error.may_have_run && self.operations.len() > 1
        {
            let alone = |operation| Self::new(self.common, operation).into_call(session, start);
            session.send_behind(self.operations.into_iter().map(alone).collect(), start);
        } else {
            for operation in self.operations {
                operation.fail(&session.server, error.clone());
            }
        }
    }
}

//! Packs operations into script calls, and deals the replies out again.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::Server;
use super::names;
use super::operation::Operation;
use super::scripts::{self, ACQUIRE, Outcome, RAISE, RELEASE, RENEW, Scope};
use super::session::Session;
use super::topology::{Answer, Call, Script};
use crate::lease::whole_millis;
use crate::store::{Key, Kind, RENEWALS_PER_BATCH, Severity, StoreError};

/// These keep one script to a millisecond or two of the server's time.
const MUTEXES_PER_CALL: usize = 128;
const OTHERS_PER_CALL: usize = 48;
const KEY_BYTES_PER_CALL: usize = 48 * 1024;

/// Releases go first, so that acquires find their keys free.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Verb {
    Release,
    Acquire,
    Raise,
    Renew,
}

/// What the operations of one call have in common. See `lua/context.lua`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Request {
    slot: u16,
    verb: Verb,
    kind: Kind,
    ttl_ms: u64,
    /// Letters, or 0 for those that are not set.
    flags: [u8; 3],
}

const NUMBERED: u8 = b'n';

impl Request {
    /// `is_repeat` says that an earlier operation of the batch acquires the same key.
    fn of(operation: &Operation, server: &Server, is_repeat: bool) -> Self {
        let flag = |is_set: bool, letter: u8| if is_set { letter } else { 0 };
        let (verb, ttl, flags) = match operation {
            Operation::Acquire(attempt, _) => {
                // A numbered attempt also stays out of the quick path, which takes keys as distinct.
                let numbered = flag(attempt.number != 1 || is_repeat, NUMBERED);
                let flags = [
                    flag(attempt.queue, b'q'),
                    flag(attempt.unless_done, b'd'),
                    numbered,
                ];
                (Verb::Acquire, Some(attempt.ttl), flags)
            }
            Operation::Release(release, _) => {
                let tagged = flag(server.names.has_brace(&release.bid.key), b't');
                let flags = [
                    flag(release.bar_stragglers, b'b'),
                    flag(release.pass_on, b'p'),
                    tagged,
                ];
                (Verb::Release, release.done_for, flags)
            }
            Operation::Renew(renewal, _) => (Verb::Renew, Some(renewal.ttl), [0; 3]),
            Operation::Raise(..) => (Verb::Raise, None, [0; 3]),
        };
        Self {
            slot: server.names.slot(operation.key()),
            verb,
            kind: operation.bid().map_or(Kind::Mutex, |bid| bid.kind),
            ttl_ms: ttl.map_or(0, whole_millis),
            flags,
        }
    }

    fn script(self) -> &'static Script {
        match self.verb {
            Verb::Release => &RELEASE,
            Verb::Acquire => &ACQUIRE,
            Verb::Raise => &RAISE,
            Verb::Renew => &RENEW,
        }
    }

    /// Such a call, if it has one key, gets through even while its slot is being moved.
    fn touches_only_its_keys(self) -> bool {
        self.verb == Verb::Renew && self.kind.is_exclusive()
    }

    fn most_operations(self, is_cluster: bool) -> usize {
        match (self.verb, self.kind) {
            _ if is_cluster && self.touches_only_its_keys() => 1,
            (Verb::Raise, _) => usize::MAX,
            (Verb::Renew, Kind::Mutex) => RENEWALS_PER_BATCH,
            (_, Kind::Mutex) if !self.flags.contains(&NUMBERED) => MUTEXES_PER_CALL,
            _ => OTHERS_PER_CALL,
        }
    }
}

struct Batch {
    request: Request,
    operations: Vec<Operation>,
    key_bytes: usize,
}

impl Batch {
    fn new(request: Request) -> Self {
        Self {
            request,
            operations: Vec::new(),
            key_bytes: 0,
        }
    }

    fn with(mut self, operation: Operation) -> Self {
        self.push(operation);
        self
    }

    fn push(&mut self, operation: Operation) {
        self.key_bytes += operation.key().len();
        self.operations.push(operation);
    }

    fn has_room(&self, is_cluster: bool) -> bool {
        self.operations.len() < self.request.most_operations(is_cluster)
            && self.key_bytes < KEY_BYTES_PER_CALL
    }

    fn into_call(self, session: &Session) -> Call {
        let (names, request, operations) = (&session.server.names, self.request, &self.operations);
        let scope = Scope {
            slot: request.slot,
            needs_whole_slot: session.server.topology.is_cluster()
                && !request.touches_only_its_keys(),
        };
        let keyed = if request.verb == Verb::Raise {
            &operations[..1]
        } else {
            operations
        };
        let locks = keyed.iter().map(|operation| &**operation.key());
        let (mut command, echo) = scripts::start_call(request.script(), names, &scope, locks);

        let (mut least_stamp, mut patience) = (0, None);
        if request.verb != Verb::Raise {
            let mut text: Vec<_> = request
                .flags
                .into_iter()
                .filter(|&flag| flag != 0)
                .collect();
            command
                .arg(&*names::kind(request.kind))
                .arg(request.ttl_ms)
                .arg(text.as_slice());
            for bid in operations.iter().filter_map(Operation::bid) {
                text.clear();
                names.write_field(bid, &mut text);
                command.arg(text.as_slice());
            }
        }
        for operation in operations {
            match operation {
                Operation::Acquire(attempt, _) if request.flags.contains(&NUMBERED) => {
                    command.arg(attempt.number);
                }
                Operation::Raise(_, stamp, _) => least_stamp = least_stamp.max(*stamp),
                Operation::Renew(renewal, _) => {
                    patience = Some(renewal.patience.min(patience.unwrap_or(renewal.patience)));
                }
                _ => {}
            }
        }
        if request.verb == Verb::Raise {
            command.arg(least_stamp);
        }
        let session = session.clone();
        Call {
            slot: request.slot,
            script: request.script(),
            command,
            confirm: request.verb != Verb::Release || request.ttl_ms > 0,
            patience,
            done: Box::new(move |answer| self.deal_out(&session, answer, &echo)),
        }
    }

    fn deal_out(self, session: &Session, answer: Result<Answer, StoreError>, echo: &str) {
        let read = answer.and_then(|answer| session.read(answer, self.request.slot, echo));
        let (reply, unconfirmed) = match read {
            Ok(read) => read,
            Err(error) => return self.fail(session, &error),
        };
        let success = unconfirmed.as_ref().map_or(Ok(reply.stamp), Err);
        let is_for_a_lock = |(_, outcome): &&(_, _)| !matches!(outcome, Outcome::Notice(_));
        let mut outcomes = reply.outcomes.iter().filter(is_for_a_lock).peekable();
        for (operation, place) in self.operations.into_iter().zip(1..) {
            let outcome = outcomes.next_if(|(about, _)| *about == place);
            operation.answer(outcome.map(|(_, outcome)| outcome), success);
        }
    }

    fn fail(self, session: &Session, error: &StoreError) {
        // An ACL turns a whole call away for one forbidden key.
        if error.severity == Severity::Permanent && !error.may_have_run && self.operations.len() > 1
        {
            let alone = |operation| Self::new(self.request).with(operation).into_call(session);
            let (calls, links) = (
                self.operations.into_iter().map(alone).collect(),
                session.links.clone(),
            );
            tokio::spawn(async move { links.run(calls).await });
        } else {
            for operation in self.operations {
                operation.fail(error.clone());
            }
        }
    }
}

/// Acquires of one key keep their order, which a fair lock depends on.
pub(super) fn pack(session: &Session, operations: Vec<Operation>) -> Vec<Call> {
    let server = &session.server;
    let is_cluster = server.topology.is_cluster();
    let mut batches: Vec<Batch> = Vec::new();
    // The latest batch for each request, and for each key that is being acquired.
    let mut by_request: HashMap<Request, usize> = HashMap::default();
    let mut by_key: HashMap<Key, usize> = HashMap::default();

    let count = operations.len();
    for operation in operations
        .into_iter()
        .filter(|operation| !operation.is_abandoned())
    {
        let is_tracked = count > 1 && matches!(operation, Operation::Acquire(..));
        let forerunner = is_tracked.then(|| {
            by_key.reserve(count - by_key.len());
            by_key.entry(Key::clone(operation.key()))
        });
        let earliest = match &forerunner {
            Some(Entry::Occupied(entry)) => Some(*entry.get()),
            _ => None,
        };
        let request = Request::of(&operation, server, earliest.is_some());
        let index = by_request.entry(request).or_insert(batches.len());
        if Some(*index) < earliest
            || !batches
                .get(*index)
                .is_some_and(|batch| batch.has_room(is_cluster))
        {
            *index = batches.len();
            batches.push(Batch::new(request));
        }
        if let Some(entry) = forerunner {
            entry.insert_entry(*index);
        }
        batches[*index].push(operation);
    }
    batches.sort_by_key(|batch| batch.request.verb);
    batches
        .into_iter()
        .map(|batch| batch.into_call(session))
        .collect()
}

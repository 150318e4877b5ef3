//! Sorts the operations that are ready together into as few calls as they allow.
//!
//! Where slots are used, a script stays within one. A cluster node would let it reach all of its slots, but
//! replays those writes as one transaction, which some servers get wrong: Valkey 9.0.1 then loads
//! keys into the wrong slot (valkey-io/valkey#2995).

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use tokio::time::Instant;

use super::Server;
use super::batch::Batch;
use super::batch_key::BatchKey;
use super::operation::Operation;
use super::session::Session;
use super::topology::{Call, Sharding};
use crate::store::Key;

pub(super) fn pack(
    session: &Arc<Session>,
    mut operations: Vec<Operation>,
    sharding: Sharding,
    start: Instant,
) -> Vec<Call> {
    operations.retain(|operation| !operation.is_abandoned());
    let batches = into_batches(&session.server, operations, sharding, start);
    let into_call = |batch: Batch| Call {
        sharding,
        ..batch.into_call(session, start)
    };
    batches.into_iter().map(into_call).collect()
}

/// Acquires of one key keep their order, which a fair lock depends on.
fn into_batches(
    server: &Server,
    operations: Vec<Operation>,
    sharding: Sharding,
    now: Instant,
) -> Vec<Batch> {
    let has_room = |batch: &Batch| {
        sharding.lets_locks_share_a_script() && batch.has_room(sharding.uses_slots())
    };
    let count = operations.len();
    let expected = if sharding == Sharding::OneServer {
        1
    } else {
        count
    };
    let mut batches: Vec<Batch> = Vec::with_capacity(expected);
    // The latest batch of each batch key, and of each key that is being acquired.
    let mut by_batch_key: HashMap<BatchKey, usize> = HashMap::with_capacity(expected);
    let mut by_key: HashMap<Key, usize> = HashMap::new();

    for operation in operations {
        let forerunner = matches!(operation, Operation::Acquire(..)).then(|| {
            by_key.reserve(count - by_key.len());
            by_key.entry(Key::clone(operation.key()))
        });
        let earliest = match &forerunner {
            Some(Entry::Occupied(entry)) => Some(*entry.get()),
            _ => None,
        };
        let mut batch_key = BatchKey::of(
            &operation,
            server.names.slot(operation.key()),
            earliest.is_some(),
        );
        if (server.plain_releases).suit(&operation, sharding, now.into_std()) {
            batch_key = batch_key.plain();
        }
        let index = by_batch_key.entry(batch_key).or_insert(batches.len());
        match batches.get_mut(*index) {
            Some(batch) if Some(*index) >= earliest && has_room(batch) => {
                batch.push(operation);
            }
            _ => {
                *index = batches.len();
                batches.push(Batch::new(batch_key, operation));
            }
        }
        if let Some(entry) = forerunner {
            entry.insert_entry(*index);
        }
    }
    batches.sort_by_key(|batch| batch.common.operation);
    batches
}

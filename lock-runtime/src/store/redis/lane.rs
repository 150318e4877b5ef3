//! Gathers each runtime's operations into batches.
//!
//! A lane is a task on the runtime that it serves. Going through another thread would double the
//! time of a request on a fast network, and a shared connection would stall with its runtime.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::runtime;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::Server;
use super::batch::{self, Operation};
use super::session::Session;
use crate::background;
use crate::store::RENEWALS_PER_BATCH;

pub(super) struct Lanes {
    server: Arc<Server>,
    by_runtime: RwLock<HashMap<runtime::Id, UnboundedSender<Operation>>>,
}

impl Lanes {
    pub fn new(server: &Arc<Server>) -> Self {
        Self {
            server: Arc::clone(server),
            by_runtime: RwLock::default(),
        }
    }

    /// If the runtime is shutting down, the operation is dropped unanswered.
    pub fn submit(&self, mut operation: Operation) {
        let runtime = background::current_or_own();
        if let Some(lane) = self.by_runtime.read().get(&runtime.id()) {
            match lane.send(operation) {
                Ok(()) => return,
                Err(closed) => operation = closed.0,
            }
        }
        let mut lanes = self.by_runtime.write();
        lanes.retain(|_, lane| !lane.is_closed());
        let lane = lanes.entry(runtime.id()).or_insert_with(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            runtime.spawn(drive(Session::new(&self.server), receiver));
            sender
        });
        let _ = lane.send(operation);
    }
}

async fn drive(session: Session, mut receiver: UnboundedReceiver<Operation>) {
    let mut operations = Vec::new();
    // Each batch in flight holds a clone.
    let in_flight = Arc::new(());
    while receiver
        .recv_many(&mut operations, RENEWALS_PER_BATCH)
        .await
        > 0
    {
        // Under load, let the tasks that are ready add theirs. A lone request is not delayed.
        if Arc::strong_count(&in_flight) > 1 && operations.len() < RENEWALS_PER_BATCH {
            tokio::task::yield_now().await;
            let room = RENEWALS_PER_BATCH - operations.len();
            operations.extend(std::iter::from_fn(|| receiver.try_recv().ok()).take(room));
        }
        let calls = batch::pack(&session, operations.drain(..));
        let (links, in_flight) = (session.links.clone(), Arc::clone(&in_flight));
        tokio::spawn(async move {
            links.run(calls).await;
            drop(in_flight);
        });
    }
}

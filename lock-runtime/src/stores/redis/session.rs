//! Sends scripts over one runtime's connections, and checks what comes back.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Server;
use super::names::Echo;
use super::scripts::{Outcome, ScriptReply};
use super::topology::{
    Answer, Call, CallBody, Connections, Script, Sharding, explain, is_cross_slot,
};
use super::wire::Cmd;
use crate::store::StoreError;

pub(super) struct Session {
    pub server: Arc<Server>,
    pub connections: Connections,
}

impl Session {
    pub fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            server: Arc::clone(server),
            connections: Connections::new(Arc::clone(&server.topology)),
        })
    }

    /// Runs one script that needs no replicas, outside any batch.
    pub async fn call(
        &self,
        slot: u16,
        sharding: Sharding,
        script: &'static Script,
        command: Cmd,
        start: Instant,
    ) -> Result<Answer, StoreError> {
        let (responder, answer) = oneshot::channel();
        let call = Call {
            slot,
            sharding,
            body: CallBody::Script(script, command),
            confirm: false,
            patience: None,
            done: Box::new(move |answer| drop(responder.send(answer))),
        };
        self.connections.run(vec![call], start).await;
        answer.await.unwrap_or_else(|_| Err(super::interrupted()))
    }

    /// For operations that an answer has left unsettled. Their timeout still runs from `start`.
    pub fn send_behind(&self, calls: Vec<Call>, start: Instant) {
        if !calls.is_empty() {
            let connections = self.connections.clone();
            tokio::spawn(async move { connections.run(calls, start).await });
        }
    }

    /// Reads a script's reply, and delivers the signals in it. Also returns why its grants do not
    /// count, if they don't.
    pub fn read(
        &self,
        answer: Answer,
        slot: u16,
        echo: Echo,
    ) -> Result<(ScriptReply, Option<StoreError>), StoreError> {
        let Some(reply) = ScriptReply::parse(answer.value, echo) else {
            self.connections.retire(slot);
            let cause = "the server's reply belongs to another request; check any proxy in between";
            return Err(StoreError::transient(cause).after_sending());
        };
        for (_, outcome) in &reply.outcomes {
            match outcome {
                Outcome::Notice(message) => self.server.notices.receive(message),
                // A new connection finds out what the endpoint has become.
                Outcome::Error(text) if text.contains("READONLY") || is_cross_slot(text) => {
                    self.connections.retire(slot);
                }
                _ => {}
            }
        }
        Ok((reply, answer.unconfirmed))
    }
}

/// For an outcome that the operation has no answer for.
pub(super) fn to_error(outcome: &Outcome) -> StoreError {
    match outcome {
        // A script is not rolled back.
        Outcome::Error(text) => explain(text).after_sending(),
        Outcome::NotALock => StoreError::invalid(
            "its key holds data that is not a lock, and was left as it is; use another name or prefix",
        ),
        _ => StoreError::transient("the server's reply makes no sense").after_sending(),
    }
}

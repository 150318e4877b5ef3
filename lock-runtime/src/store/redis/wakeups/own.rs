//! Listens on the client's own channel, where scripts announce that a lock has been passed to it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use redis::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::read_push;
use crate::backoff::Backoff;
use crate::store::redis::topology::{
    Links, Node, Stream, Topology, error_text, explain, is_refusal, replies,
};
use crate::store::{Identity, Notice, Severity, StoreError};

const PROBE: &[u8] = b"probe";
const PROBE_PERIOD: Duration = Duration::from_secs(3);

const RECONNECT: Backoff = Backoff::from_millis(20, 2000);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(15);

pub(super) struct Listener {
    pub topology: Arc<Topology>,
    /// Carries the probes.
    pub links: Links,
    pub identity: Arc<Identity>,
    pub channel: Vec<u8>,
    pub is_proven: Arc<AtomicBool>,
}

impl Listener {
    pub async fn run(self) {
        let mut reconnect = RECONNECT;
        loop {
            let Err(error) = self.listen().await;
            tracing::debug!(cause = %error.message, "wake-ups do not arrive, so waiters poll");
            let pause = if self.set_proven(false) {
                reconnect = RECONNECT;
                reconnect.next_delay()
            } else if error.severity == Severity::Transient {
                reconnect.next_delay()
            } else {
                PAUSE_AFTER_REFUSAL
            };
            sleep(pause).await;
        }
    }

    /// Returns whether that is a change.
    fn set_proven(&self, is_proven: bool) -> bool {
        let changed = self.is_proven.swap(is_proven, Ordering::AcqRel) != is_proven;
        if changed {
            self.identity.notices.nudge_all();
        }
        changed
    }

    async fn listen(&self) -> Result<Infallible, StoreError> {
        // A cluster sends each message to all of its nodes, so any will do.
        let primaries = self.topology.primaries().await?;
        let node = &primaries[fastrand::usize(..primaries.len())];
        node.while_primary(async {
            let connector = &self.topology.connector;
            let subscribe = [redis::cmd("SUBSCRIBE").arg(&self.channel).take()];
            let dial = connector.dial(&node.address, &subscribe);
            let (stream, confirmations) = connector.in_time(&node.address, dial).await?;
            confirmations.iter().try_for_each(accepted)?;
            let probe_heard = Notify::new();
            tokio::select! {
                biased;
                ended = self.deliver(stream, &probe_heard) => ended,
                ended = self.probe(node, &probe_heard) => ended,
            }
        })
        .await
    }

    async fn deliver(
        &self,
        stream: Stream,
        probe_heard: &Notify,
    ) -> Result<Infallible, StoreError> {
        let mut pushes = pin!(replies(stream));
        while let Some(Ok(push)) = pushes.next().await {
            if let Some((b"message", _, Value::BulkString(text))) = read_push(&push) {
                if text == PROBE {
                    probe_heard.notify_one();
                } else if let Some((bid, notice)) = read_notice(text) {
                    self.identity.notices.send(bid, notice);
                }
            }
        }
        Err(StoreError::transient("the subscriber's connection dropped"))
    }

    /// A confirmed subscription proves little: a proxy may swallow the messages.
    async fn probe(&self, node: &Arc<Node>, heard: &Notify) -> Result<Infallible, StoreError> {
        let publish = redis::cmd("PUBLISH").arg(&self.channel).arg(PROBE).take();
        loop {
            let round_trip = async {
                accepted(&self.links.ask(node, &publish).await?)?;
                heard.notified().await;
                Ok(())
            };
            self.topology
                .connector
                .in_time(&node.address, round_trip)
                .await?;
            self.set_proven(true);
            sleep(PROBE_PERIOD).await;
        }
    }
}

fn accepted(reply: &Value) -> Result<(), StoreError> {
    match reply {
        Value::ServerError(error) if is_refusal(error) => {
            Err(StoreError::new(Severity::Permanent, error_text(error)))
        }
        Value::ServerError(error) => Err(explain(&error_text(error))),
        _ => Ok(()),
    }
}

/// Reads `<bid> <attempt> <stamp>`. Later releases may add fields.
pub(crate) fn read_notice(text: &[u8]) -> Option<(u64, Notice)> {
    let mut fields = str::from_utf8(text).ok()?.split(' ');
    let bid = fields.next()?.parse().ok()?;
    let attempt = fields.next()?.parse().ok()?;
    let notice = match fields.next()?.parse().ok()? {
        0 => Notice::Nudge,
        stamp => Notice::Passed { attempt, stamp },
    };
    Some((bid, notice))
}

//! Makes a grant count only once the primary's replicas have it.
//!
//! A primary that has been replaced may not know it, and goes on taking writes. What gives it away
//! is that its successor has stopped confirming them. So the number of confirmations to wait for
//! may rise at any time, but falls only once the sentinels or the cluster vouch for the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::explain::{parse, says_replica};
use super::greeting::is_a_replica;
use super::link::Link;
use super::{Info, Line, Node, Topology, is_refusal};
use crate::store::{Severity, StoreError};

/// `WAIT` blocks its connection, so a long wait is made of short ones with other calls in between.
const WAIT_SLICE_MS: u32 = 50;

/// Bounds how long a stalled replica can hold up a connection.
const PIPELINED_WAITS: usize = 3;

/// How soon a busy client notices a new replica.
const RECOUNT_AFTER: Duration = Duration::from_secs(1);

/// The same without `INFO`, where a count costs a connection.
const BLIND_RECOUNT_AFTER: Duration = Duration::from_secs(5);

/// A sentinel shows a failover for at least this long before it promotes a replica.
const FAILOVER_NOTICE: Duration = Duration::from_millis(100);

/// What is known about one primary's replicas.
#[derive(Default)]
pub(super) struct Replicas(Mutex<Count>);

#[derive(Clone, Copy, Default)]
struct Count {
    /// How many must confirm. Unknown until the first connection.
    expected: Option<u32>,
    counted_at: Option<Instant>,
    /// `INFO` is not allowed, so a replica shows only by confirming.
    is_blind: bool,
    listed: u32,
    rivals: u32,
}

impl Replicas {
    fn get(&self) -> Count {
        *self.0.lock()
    }

    pub fn stands_alone(&self) -> bool {
        let count = self.get();
        count.expected == Some(0) && count.rivals == 0
    }

    /// See [`Shard`](super::routes::Shard).
    pub fn note_listed(&self, listed: u32, rivals: u32) {
        let mut count = self.0.lock();
        (count.listed, count.rivals) = (listed, rivals);
    }

    pub fn inherit_listing(&self, from: &Self) {
        let Count { listed, rivals, .. } = from.get();
        self.note_listed(listed, rivals);
    }

    fn raise(&self, connected: u32) {
        let mut count = self.0.lock();
        count.expected = count.expected.max(Some(connected));
    }

    /// Whether the caller should count again, and if so whether it must do without `INFO`.
    fn claim_recount(&self) -> Option<bool> {
        let mut count = self.0.lock();
        let period = if count.is_blind {
            BLIND_RECOUNT_AFTER
        } else {
            RECOUNT_AFTER
        };
        count
            .counted_at
            .is_none_or(|at| at.elapsed() >= period)
            .then(|| {
                count.counted_at = Some(Instant::now());
                count.is_blind
            })
    }
}

/// The `WAIT`s of one connection. Each covers all that the connection wrote before it.
pub(super) struct Waits {
    pipelined: Semaphore,
    started: AtomicU64,
    /// The number of the last shared one, and its reply.
    last_shared: tokio::sync::Mutex<(u64, Value)>,
}

impl Default for Waits {
    fn default() -> Self {
        Self {
            pipelined: Semaphore::new(PIPELINED_WAITS),
            started: AtomicU64::new(0),
            last_shared: tokio::sync::Mutex::new((0, Value::Nil)),
        }
    }
}

impl Link {
    /// The reply to a `WAIT` that was sent after this call began.
    async fn shared_wait(&self, needed: u32) -> Result<Value, StoreError> {
        let too_early = self.waits.started.load(Ordering::SeqCst);
        let mut last = self.waits.last_shared.lock().await;
        if last.0 <= too_early {
            let number = self.waits.started.fetch_add(1, Ordering::SeqCst) + 1;
            *last = (number, self.ask(&wait(needed)).await?);
        }
        Ok(last.1.clone())
    }
}

fn wait(replicas: u32) -> Cmd {
    redis::cmd("WAIT").arg(replicas).arg(WAIT_SLICE_MS).take()
}

fn replication_info() -> Cmd {
    redis::cmd("INFO").arg("replication").take()
}

/// The commands that ride behind a node's calls, to save a round trip.
#[derive(Default)]
pub(super) struct Riders<'a> {
    wait: Option<(u32, SemaphorePermit<'a>)>,
    recount: bool,
}

impl Riders<'_> {
    pub fn commands(&self) -> impl Iterator<Item = Cmd> {
        let wait = self.wait.iter().map(|(needed, _)| wait(*needed));
        wait.chain(self.recount.then(replication_info))
    }

    /// Takes their replies off the end of `replies`, and returns that of the `WAIT`.
    pub fn alight(self, node: &Node, replies: &mut Vec<Value>) -> Option<Value> {
        if self.recount
            && let Some(Ok(info)) = replies.pop().map(Info::from_reply)
        {
            match info {
                Some(info) => node.replicas.raise(info.online_replicas()),
                None => node.replicas.0.lock().is_blind = true,
            }
        }
        self.wait.and_then(|_| replies.pop())
    }
}

/// Why writes are not confirmed.
pub(super) enum Doubt {
    /// They stand on the primary, but a failover would lose them.
    Unconfirmed(StoreError),
    /// The server may not be the primary, so its answers mean nothing.
    Void(StoreError),
}

impl Topology {
    /// Short of the timeout, so that the caller learns the cause and not just that time ran out.
    pub(super) fn confirmation_time(&self) -> Duration {
        self.timeout() * 3 / 4
    }

    fn needed(&self, node: &Node) -> u32 {
        (self.replicas.or_else(|| node.replicas.get().expected)).unwrap_or(0)
    }

    /// Whether calls that grant nothing are checked too. A primary that Sentinel has replaced takes
    /// writes for seconds, and a release sent there would leave the lock held on its successor.
    pub(super) fn checks_every_call(&self) -> bool {
        !self.is_standalone() && !self.is_cluster()
    }

    pub(super) fn riders<'a>(&self, link: &'a Link) -> Riders<'a> {
        let needed = self.needed(&link.node);
        let turn = (needed > 0).then(|| link.waits.pipelined.try_acquire().ok());
        let recount = self
            .replicas
            .is_none()
            .then(|| link.node.replicas.claim_recount());
        if recount == Some(Some(true)) {
            let node = Arc::clone(&link.node);
            let count = count_blindly(self.line_to(&node));
            tokio::spawn(async move {
                if let Ok(connected) = count.await {
                    node.replicas.raise(connected);
                }
            });
        }
        Riders {
            wait: turn.flatten().map(|turn| (needed, turn)),
            recount: recount == Some(Some(false)),
        }
    }

    fn line_to(&self, node: &Node) -> Line {
        Line::new(node.address.clone(), &self.connector)
    }

    /// Learns how many replicas to expect, before the first call to `node`.
    pub(super) async fn take_first_count(
        &self,
        node: &Node,
        info: Option<&Info>,
    ) -> Result<(), StoreError> {
        if self.replicas.is_some() {
            return Ok(());
        }
        let is_first = node.replicas.get().expected.is_none();
        let connected = match info {
            Some(info) => info.online_replicas(),
            None if is_first => count_blindly(self.line_to(node)).await?,
            None => return Ok(()),
        };
        if is_first && connected < node.replicas.get().listed {
            let give_up = tokio::time::Instant::now() + self.confirmation_time();
            self.vouch_for(node, Instant::now(), give_up).await?;
        }
        node.replicas.raise(connected);
        let mut count = node.replicas.0.lock();
        (count.counted_at, count.is_blind) = (Some(Instant::now()), info.is_none());
        Ok(())
    }

    /// Whether writes just answered by `node` count with no more ado.
    pub(super) fn is_confirmed(&self, node: &Node, wait_reply: Option<&Value>) -> bool {
        let needed = self.needed(node);
        let has_acks =
            needed == 0 || matches!(wait_reply, Some(Value::Int(acks)) if *acks >= needed.into());
        has_acks && !self.has_unseen_rival(node)
    }

    /// Whether Sentinel could promote a replica whose silence `WAIT` would not show.
    fn has_unseen_rival(&self, node: &Node) -> bool {
        let count = node.replicas.get();
        self.replicas.is_none() && count.rivals > count.expected.unwrap_or(0)
    }

    /// Waits until the replicas have all that `link` has been answered for. Unless `insist`, it
    /// only makes sure that the node is still the primary.
    pub(super) async fn confirm(
        &self,
        link: &Link,
        mut wait_reply: Option<Value>,
        insist: bool,
        give_up: tokio::time::Instant,
    ) -> Result<(), Doubt> {
        let node = &link.node;
        let answered_at = Instant::now();
        while let needed @ 1.. = self.needed(node) {
            let reply = match wait_reply.take() {
                Some(reply) => reply,
                None => link.shared_wait(needed).await.map_err(Doubt::Void)?,
            };
            let Some(acks) = self.read_wait(link, reply)? else {
                break;
            };
            if acks >= needed {
                break;
            }
            self.routes.look_again();
            let info = link
                .ask(&replication_info())
                .await
                .and_then(Info::from_reply);
            // Without `INFO`, a replica that is gone looks like a slow one until much time has passed.
            let connected = (info
                .map_err(Doubt::Void)?
                .map(|info| info.online_replicas()))
            .or((answered_at.elapsed() > self.timeout() / 4).then_some(acks));
            let lost_some = connected.filter(|&connected| connected < needed);
            if let (Some(connected), None) = (lost_some, self.replicas) {
                (self.vouch_for(node, Instant::now(), give_up).await).map_err(Doubt::Void)?;
                node.replicas.0.lock().expected = Some(connected);
            } else if lost_some.is_some()
                || (!insist && connected.is_some())
                || tokio::time::Instant::now() >= give_up
            {
                return Err(Doubt::Unconfirmed(too_few(node, acks, needed)));
            }
        }
        if self.has_unseen_rival(node) {
            let lately = answered_at
                .checked_sub(FAILOVER_NOTICE)
                .unwrap_or(answered_at);
            (self.vouch_for(node, lately, give_up).await).map_err(Doubt::Void)?;
        }
        Ok(())
    }

    /// How many replicas confirmed, or `None` behind a proxy that has no `WAIT`.
    fn read_wait(&self, link: &Link, reply: Value) -> Result<Option<u32>, Doubt> {
        match reply {
            Value::ServerError(error) if says_replica(&error) => {
                self.start_over(link);
                Err(Doubt::Void(is_a_replica(&link.node.address)))
            }
            Value::ServerError(error) if error.code() == "ERR" && self.replicas.is_none() => {
                Ok(None)
            }
            Value::ServerError(error) if is_refusal(&error) => {
                Err(Doubt::Unconfirmed(StoreError::new(
                    Severity::Permanent,
                    format!(
                        "{} refuses WAIT ({}), so replicas cannot confirm a lock; allow it, or do \
                     without them with `replicas(0)`",
                        link.node.address,
                        error.code()
                    ),
                )))
            }
            reply => parse(reply).map(Some).map_err(Doubt::Unconfirmed),
        }
    }

    /// Has the sentinels or the cluster say that `node` was still the primary after `moment`.
    async fn vouch_for(
        &self,
        node: &Node,
        moment: Instant,
        give_up: tokio::time::Instant,
    ) -> Result<(), StoreError> {
        if self.is_standalone() {
            return Ok(());
        }
        let vouched = tokio::time::timeout_at(give_up, self.routes.vouched_for_since(moment));
        let in_time = node
            .while_primary(async { Ok(vouched.await.is_ok()) })
            .await?;
        if in_time && !node.is_deposed() {
            return Ok(());
        }
        let cause = self.routes.trouble().map(|trouble| trouble.message);
        Err(StoreError::transient(format!(
            "{} has lost a replica and may no longer be the primary: {}",
            node.address,
            cause
                .as_deref()
                .unwrap_or("nobody has vouched for it in time")
        )))
    }
}

/// Counts the replicas that answer a `WAIT` for more of them than there can be.
async fn count_blindly(mut line: Line) -> Result<u32, StoreError> {
    match line.ask([wait(u16::MAX.into())]).await? {
        [Value::ServerError(error)] if says_replica(&error) => Err(is_a_replica(&line.address)),
        [Value::ServerError(error)] if is_refusal(&error) => Ok(0),
        [reply] => parse(reply),
    }
}

fn too_few(node: &Node, acks: u32, needed: u32) -> StoreError {
    StoreError::transient(format!(
        "only {acks} of {needed} replicas of {} confirmed the lock; restore replication, or ask \
         for fewer with `replicas(n)`",
        node.address
    ))
}

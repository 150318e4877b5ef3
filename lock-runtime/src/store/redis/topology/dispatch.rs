//! Takes calls to their primaries, and follows redirections.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join, join_all, try_join_all};
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::time::{Instant, timeout_at};

use super::explain::{parse, says_replica};
use super::link::Link;
use super::replicas::{Doubt, Riders};
use super::{Address, Answer, Call, Node, Topology, error_text, explain};
use crate::store::StoreError;

/// While a call goes unanswered, a new primary is looked for this often.
const WORRY_PERIOD: Duration = Duration::from_millis(200);

/// The pause before a call returns to a slot that is being moved.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// Keeps a server that stays read-only from causing a storm of reconnections.
const START_OVER_PERIOD: Duration = Duration::from_millis(250);

/// A call, and what has happened to it so far.
struct Errand {
    call: Call,
    /// Where an `ASK` sent it.
    detour: Option<Arc<Node>>,
    resends: u32,
}

impl Errand {
    fn fail(self, error: &StoreError) {
        (self.call.done)(Err(error.clone()));
    }
}

/// One runtime's connections, opened when first needed.
#[derive(Clone)]
pub(crate) struct Links(Arc<Pool>);

struct Pool {
    topology: Arc<Topology>,
    links: Mutex<Vec<Arc<Link>>>,
}

impl Links {
    pub(super) fn new(topology: Arc<Topology>) -> Self {
        let links = Mutex::default();
        Self(Arc::new(Pool { topology, links }))
    }

    /// Answers each call once, as soon as its node has, and within the timeout. Never resends a call
    /// that may have run.
    pub async fn run(&self, calls: Vec<Call>) {
        let errands = calls.into_iter().map(|call| Errand {
            call,
            detour: None,
            resends: 0,
        });
        self.0.dispatch(errands.collect(), Instant::now()).await;
    }

    /// The hashes that match `pattern`, on every primary. The timeout applies to each step.
    pub async fn scan(&self, pattern: &[u8]) -> Result<Vec<Vec<u8>>, StoreError> {
        let primaries = self.0.topology.primaries().await?;
        let scans = primaries.iter().map(|node| async move {
            let (mut cursor, mut keys) = (0_u64, Vec::new());
            loop {
                let mut step = redis::cmd("SCAN");
                step.arg(cursor).arg("MATCH").arg(pattern);
                step.arg(&["COUNT", "1000", "TYPE", "hash"]);
                let found: Vec<Vec<u8>>;
                (cursor, found) = parse(self.ask(node, &step).await?)?;
                keys.extend(found);
                if cursor == 0 {
                    return Ok::<_, StoreError>(keys);
                }
            }
        });
        let mut keys = try_join_all(scans).await?.concat();
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Sends a plain command. An error from the server is a reply like any other.
    pub async fn ask(&self, node: &Arc<Node>, command: &Cmd) -> Result<Value, StoreError> {
        let link = self.0.link_to(node);
        (self
            .0
            .attend(&link, Instant::now(), None, pin!(link.ask(command))))
        .await
    }

    /// Gives up the connections to the slot's primary, which is read-only or out of step.
    pub fn retire(&self, slot: u16) {
        let Some(owner) = self.0.topology.routes.owner(slot) else {
            return;
        };
        let current = |link: &&Arc<Link>| Arc::ptr_eq(&link.node, &owner) && link.is_open();
        let link = self.0.links.lock().iter().find(current).cloned();
        if let Some(link) = link {
            self.0.topology.start_over(&link);
        }
    }
}

impl Topology {
    /// Waits for the first lookup, within the timeout.
    pub async fn primaries(&self) -> Result<Vec<Arc<Node>>, StoreError> {
        (self
            .connector
            .in_time(&self.seeds[0], self.routes.primaries()))
        .await
    }

    /// Reconnects to the link's address from every runtime, and looks for a new primary.
    pub(super) fn start_over(&self, link: &Link) {
        link.retire();
        if link.node.known_since.elapsed() >= START_OVER_PERIOD {
            self.routes.start_over_with(&link.node);
        }
        self.routes.look_again();
    }
}

impl Pool {
    fn link_to(&self, node: &Arc<Node>) -> Arc<Link> {
        let mut links = self.links.lock();
        let usable = |link: &&Arc<Link>| Arc::ptr_eq(&link.node, node) && !link.is_retired();
        if let Some(link) = links.iter().find(usable) {
            return Arc::clone(link);
        }
        links.retain(|link| !link.is_retired());
        let link = Link::open(&self.topology, node);
        links.push(Arc::clone(&link));
        link
    }

    async fn dispatch(&self, errands: Vec<Errand>, start: Instant) {
        let topology = &self.topology;
        if !topology.is_cluster()
            && let Some(primary) = topology.routes.owner(0)
        {
            return self.visit(primary, errands, start).await;
        }
        Box::pin(self.fan_out(errands, start)).await;
    }

    async fn fan_out(&self, errands: Vec<Errand>, start: Instant) {
        let routes = &self.topology.routes;
        let mut groups: Vec<(Arc<Node>, Vec<Errand>)> = Vec::new();
        let mut unrouted = Vec::new();
        for errand in errands {
            let Some(node) = (errand.detour.clone()).or_else(|| routes.owner(errand.call.slot))
            else {
                unrouted.push(errand);
                continue;
            };
            match groups
                .iter_mut()
                .find(|(other, _)| Arc::ptr_eq(other, &node))
            {
                Some((_, group)) => group.push(errand),
                None => groups.push((node, vec![errand])),
            }
        }
        let visits = (groups.into_iter()).map(|(node, group)| self.visit(node, group, start));
        join(join_all(visits), self.route_first(unrouted, start)).await;
    }

    /// Waits for a lookup, and dispatches the errands for which it finds a primary.
    async fn route_first(&self, errands: Vec<Errand>, start: Instant) {
        let Some(first) = errands.first() else { return };
        let topology = &self.topology;
        let lookup = topology.routes.find_owner(first.call.slot);
        let found = (timeout_at(start + topology.timeout(), lookup).await)
            .unwrap_or_else(|_| Err(topology.connector.silence(&topology.seeds[0])));
        let mut routed = Vec::new();
        for errand in errands {
            match &found {
                Err(error) if topology.routes.owner(errand.call.slot).is_none() => {
                    errand.fail(error);
                }
                _ => routed.push(errand),
            }
        }
        self.dispatch_again(routed, start, Duration::ZERO).await;
    }

    fn dispatch_again(
        &self,
        errands: Vec<Errand>,
        start: Instant,
        pause: Duration,
    ) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if errands.is_empty() {
                return;
            }
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            self.dispatch(errands, start).await;
        })
    }

    /// Sends one node's errands as one pipeline, and deals with the replies.
    async fn visit(&self, node: Arc<Node>, mut errands: Vec<Errand>, start: Instant) {
        let topology = &self.topology;
        let link = self.link_to(&node);
        let patience = errands
            .iter()
            .filter_map(|errand| errand.call.patience)
            .min();
        let is_checked = |errand: &Errand| errand.call.confirm || topology.checks_every_call();
        let needs_check = errands.iter().any(is_checked);

        let exchanged = {
            let exchange = pin!(self.exchange(&link, &mut errands, needs_check));
            self.attend(&link, start, patience, exchange).await
        };
        let (replies, waited) = match exchanged {
            Ok(exchanged) => exchanged,
            Err(error) => return errands.into_iter().for_each(|errand| errand.fail(&error)),
        };

        let is_confirmed = !needs_check || topology.is_confirmed(&node, waited.as_ref());
        let (mut unconfirmed, mut again, mut pause) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (mut errand, value) in errands.into_iter().zip(replies) {
            match value {
                Value::ServerError(error) => match self.redirect(&link, &mut errand, &error, start)
                {
                    Some(own) => {
                        pause = pause.max(own);
                        again.push(errand);
                    }
                    None => errand.fail(&explain(&error_text(&error))),
                },
                value if is_confirmed || !is_checked(&errand) => (errand.call.done)(Ok(Answer {
                    value,
                    unconfirmed: None,
                })),
                value => unconfirmed.push((errand.call, value)),
            }
        }
        if !unconfirmed.is_empty() || !again.is_empty() {
            let confirmed = Box::pin(self.answer_once_confirmed(&link, unconfirmed, waited, start));
            join(confirmed, self.dispatch_again(again, start, pause)).await;
        }
    }

    /// Returns a reply for each errand, and that of a `WAIT` behind them if there was one.
    async fn exchange(
        &self,
        link: &Link,
        errands: &mut [Errand],
        needs_check: bool,
    ) -> Result<(Vec<Value>, Option<Value>), StoreError> {
        if !link.is_open() {
            link.opened().await?;
        }
        let riders = if needs_check {
            self.topology.riders(link)
        } else {
            Riders::default()
        };
        if let [only @ Errand { detour: None, .. }] = errands
            && riders.commands().next().is_none()
        {
            return Ok((vec![link.ask(&only.call.command).await?], None));
        }
        let mut pipeline = Pipeline::with_capacity(errands.len() + 2);
        for errand in &*errands {
            if errand.detour.is_some() {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(errand.call.command.clone());
        }
        for rider in riders.commands() {
            pipeline.add_command(rider);
        }
        let mut replies = link.ask_all(&pipeline).await?;
        let waited = riders.alight(&link.node, &mut replies);
        let mut replies = replies.into_iter();
        let own = |errand: &Errand| {
            replies
                .nth(errand.detour.iter().len())
                .unwrap_or(Value::Nil)
        };
        Ok((errands.iter().map(own).collect(), waited))
    }

    /// Awaits `exchange` until the timeout, and acts on the link's silence meanwhile.
    async fn attend<T>(
        &self,
        link: &Link,
        start: Instant,
        patience: Option<Duration>,
        mut exchange: Pin<&mut impl Future<Output = Result<T, StoreError>>>,
    ) -> Result<T, StoreError> {
        let timeout = self.topology.timeout();
        let patience = patience.unwrap_or(timeout);
        let mut waited = Duration::ZERO;
        while waited < timeout {
            let limit = if waited < patience {
                patience.min(timeout)
            } else {
                timeout
            };
            waited = limit.min(waited + WORRY_PERIOD);
            if let Ok(outcome) = timeout_at(start + waited, &mut exchange).await {
                return outcome;
            }
            self.topology.routes.look_again();
            if waited >= patience {
                link.retire();
            }
        }
        link.retire();
        let mut error = self.topology.connector.silence(&link.node.address);
        error.may_have_run = link.is_open();
        Err(error)
    }

    /// Prepares a call that was turned away to be sent again, and returns the pause before that.
    fn redirect(
        &self,
        link: &Link,
        errand: &mut Errand,
        error: &ServerError,
        start: Instant,
    ) -> Option<Duration> {
        let topology = &self.topology;
        let routes = &topology.routes;
        errand.resends += 1;
        // Two nodes may send a call back and forth until they agree on a slot's owner.
        let pause = if errand.resends > 3 {
            MIGRATION_PAUSE
        } else {
            Duration::ZERO
        };
        let in_time = start.elapsed() + MIGRATION_PAUSE < topology.timeout() / 2;
        let target = || redirection_target(&link.node.address, error);
        match error.code() {
            "NOSCRIPT" if errand.resends <= 3 || in_time => {
                errand.call.command = errand.call.script.with_source(&errand.call.command);
                Some(Duration::ZERO)
            }
            "MOVED" if topology.is_cluster() => {
                routes.reassign(errand.call.slot, &target()?);
                routes.look_again();
                errand.detour = None;
                (errand.resends <= 3 || in_time).then_some(pause)
            }
            "ASK" if topology.is_cluster() => {
                errand.detour = Some(routes.node(&target()?));
                (errand.resends <= 3 || in_time).then_some(pause)
            }
            "TRYAGAIN" => {
                errand.detour = None;
                in_time.then_some(MIGRATION_PAUSE)
            }
            code if code == "NOAUTH" || says_replica(error) => {
                topology.start_over(link);
                (errand.resends == 1).then_some(Duration::ZERO)
            }
            "CLUSTERDOWN" | "MASTERDOWN" | "LOADING" => {
                routes.look_again();
                None
            }
            _ => None,
        }
    }

    async fn answer_once_confirmed(
        &self,
        link: &Link,
        answered: Vec<(Call, Value)>,
        waited: Option<Value>,
        start: Instant,
    ) {
        if answered.is_empty() {
            return;
        }
        let insist = answered.iter().any(|(call, _)| call.confirm);
        let give_up = start + self.topology.timeout() * 3 / 4;
        let confirm =
            pin!(async { Ok(self.topology.confirm(link, waited, insist, give_up).await) });
        let outcome = self.attend(link, start, None, confirm).await;
        let outcome = outcome.unwrap_or_else(|silence| Err(Doubt::Void(silence)));
        for (call, value) in answered {
            let unconfirmed = match &outcome {
                Ok(()) => Ok(None),
                Err(Doubt::Unconfirmed(why)) => {
                    Ok(call.confirm.then(|| why.clone().after_sending()))
                }
                Err(Doubt::Void(why)) => Err(why.clone().after_sending()),
            };
            (call.done)(unconfirmed.map(|unconfirmed| Answer { value, unconfirmed }));
        }
    }
}

/// Reads the `3999 10.0.0.1:6381` of a `MOVED` or an `ASK`.
fn redirection_target(sender: &Address, error: &ServerError) -> Option<Address> {
    let (_slot, target) = error.details()?.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    Some(sender.peer(host, port.parse().ok()?))
}

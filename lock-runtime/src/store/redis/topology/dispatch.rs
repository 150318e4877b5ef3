//! Takes calls to their primaries, and follows redirections.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::{Pipeline, ServerError, Value};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::confirmation::Doubt;
use super::errand::Errand;
use super::explain::says_replica;
use super::link::Link;
use super::replicas::Riders;
use super::{Address, Answer, Call, Links, Node, Payload, Topology, error_text, explain};
use crate::store::StoreError;

/// The pause before a call returns to a slot that is being moved.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// How long a call that could not be sent waits to hear of a new primary.
const LOOKUP_GRACE: Duration = Duration::from_millis(200);

/// Enough for `MOVED`, `ASK` and `NOSCRIPT` in a row. More mean that nodes disagree on a slot.
const PROMPT_RESENDS: u32 = 3;

/// Work that is left. Steps run side by side, so a slow node delays only its own calls.
enum Step {
    /// After a pause, find the errands' primaries.
    Route(Vec<Errand>, Duration),
    /// Wait for a lookup, since their slots have no known owner.
    Discover(Vec<Errand>),
    Visit(Arc<Node>, Vec<Errand>),
    /// The node failed these errands, and may have a successor.
    Recover(Arc<Node>, Vec<Errand>, StoreError),
    /// Hold these answers back for the replicas, starting from the reply to a first `WAIT`.
    Confirm(Arc<Link>, Vec<(Call, Value)>, Option<Value>),
}

pub(super) struct Dispatch<'a> {
    links: &'a Links,
    topology: &'a Topology,
    start: Instant,
}

impl<'a> Dispatch<'a> {
    pub fn new(links: &'a Links, start: Instant) -> Self {
        Self {
            links,
            topology: &links.topology,
            start,
        }
    }

    pub async fn run(&self, calls: Vec<Call>) {
        let errands = calls.into_iter().map(|call| Errand {
            call,
            detour: None,
            resends: 0,
        });
        let only_primary = (self.topology.routes.owner(0)).filter(|_| !self.topology.is_cluster());
        let steps = match only_primary {
            Some(primary) => self.visit(&primary, errands.collect()).await,
            None => self.route(errands.collect()),
        };
        if steps.is_empty() {
            return;
        }
        let mut running: FuturesUnordered<_> =
            steps.into_iter().map(|step| self.take(step)).collect();
        while let Some(steps) = running.next().await {
            running.extend(steps.into_iter().map(|step| self.take(step)));
        }
    }

    /// Returns the steps that follow from it.
    async fn take(&self, step: Step) -> Vec<Step> {
        match step {
            Step::Route(errands, pause) => {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                self.route(errands)
            }
            Step::Discover(errands) => self.discover(errands).await,
            Step::Visit(node, errands) => self.visit(&node, errands).await,
            Step::Recover(node, errands, error) => self.recover(&node, errands, &error).await,
            Step::Confirm(link, answered, wait_reply) => {
                self.confirm(&link, answered, wait_reply).await;
                Vec::new()
            }
        }
    }

    fn route(&self, errands: Vec<Errand>) -> Vec<Step> {
        let mut groups: Vec<(Option<Arc<Node>>, Vec<Errand>)> = Vec::new();
        for errand in errands {
            let node =
                (errand.detour.clone()).or_else(|| self.topology.routes.owner(errand.call.slot));
            let identity = node.as_ref().map(Arc::as_ptr);
            match groups
                .iter_mut()
                .find(|(other, _)| other.as_ref().map(Arc::as_ptr) == identity)
            {
                Some((_, group)) => group.push(errand),
                None => groups.push((node, vec![errand])),
            }
        }
        let step = |(node, group)| match node {
            Some(node) => Step::Visit(node, group),
            None => Step::Discover(group),
        };
        groups.into_iter().map(step).collect()
    }

    async fn discover(&self, errands: Vec<Errand>) -> Vec<Step> {
        let topology = self.topology;
        let lookup = topology.routes.find_owner(errands[0].call.slot);
        let found = (timeout_at(self.start + topology.timeout(), lookup).await)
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
        self.route(routed)
    }

    /// Sends one node's errands as one pipeline, and deals with the replies.
    async fn visit(&self, node: &Arc<Node>, mut errands: Vec<Errand>) -> Vec<Step> {
        let link = self.links.link_to(node);
        let patience = errands
            .iter()
            .filter_map(|errand| errand.call.patience)
            .min();
        let is_checked = |call: &Call| call.confirm || self.topology.checks_every_call();
        let needs_check = errands.iter().any(|errand| is_checked(&errand.call));

        let exchanged = {
            let exchange = pin!(self.exchange(&link, &mut errands, needs_check));
            self.links
                .attend(&link, self.start, patience, exchange)
                .await
        };
        let (replies, wait_reply) = match exchanged {
            Ok(exchanged) => exchanged,
            Err(error) => return vec![Step::Recover(Arc::clone(node), errands, error)],
        };

        let is_confirmed = !needs_check || self.topology.is_confirmed(node, wait_reply.as_ref());
        let (mut unconfirmed, mut again, mut pause) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (mut errand, value) in errands.into_iter().zip(replies) {
            if let Value::ServerError(error) = value {
                match self.redirect(&link, &mut errand, &error) {
                    Some(own) => {
                        pause = pause.max(own);
                        again.push(errand);
                    }
                    None if error.code() == "MOVED" && self.topology.is_cluster() => {
                        let cause =
                            "the key's slot is being moved (MOVED); let the resharding finish";
                        errand.fail(&StoreError::transient(cause));
                    }
                    None => errand.fail(&explain(&error_text(&error))),
                }
            } else if is_confirmed || !is_checked(&errand.call) {
                let unconfirmed = None;
                (errand.call.done)(Ok(Answer { value, unconfirmed }));
            } else {
                unconfirmed.push((errand.call, value));
            }
        }
        let confirm =
            (!unconfirmed.is_empty()).then(|| Step::Confirm(link, unconfirmed, wait_reply));
        let resend = (!again.is_empty()).then(|| Step::Route(again, pause));
        confirm.into_iter().chain(resend).collect()
    }

    /// Errands that were never sent go to the node's successor, if a lookup promptly finds one.
    async fn recover(&self, node: &Node, errands: Vec<Errand>, error: &StoreError) -> Vec<Step> {
        if !error.may_have_run && !self.topology.is_standalone() && self.has_time_for(LOOKUP_GRACE)
        {
            let lookup = self
                .topology
                .routes
                .vouched_for_since(std::time::Instant::now());
            let lookup = timeout(LOOKUP_GRACE, lookup).map(Ok);
            node.while_primary(lookup).await.ok();
            if node.is_deposed() {
                let direct = |errand| Errand {
                    detour: None,
                    ..errand
                };
                return self.route(errands.into_iter().map(direct).collect());
            }
        }
        for errand in errands {
            errand.fail(error);
        }
        Vec::new()
    }

    /// Whether a call that pauses this long still has half of the timeout for its answer.
    fn has_time_for(&self, pause: Duration) -> bool {
        self.start.elapsed() + pause < self.topology.timeout() / 2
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
            && let Payload::Script(_, command) = &only.call.payload
            && riders.commands().next().is_none()
        {
            return Ok((vec![link.ask(command).await?], None));
        }
        let mut pipeline = Pipeline::with_capacity(errands.len() + 2);
        for errand in &mut *errands {
            errand.board(&mut pipeline);
        }
        for rider in riders.commands() {
            pipeline.add_command(rider);
        }
        let mut replies = link.ask_all(&pipeline).await?;
        let wait_reply = riders.alight(&link.node, &mut replies);
        let mut exchanges = pipeline.cmd_iter().zip(replies);
        let own = |errand: &mut Errand| errand.alight(&mut exchanges).unwrap_or_default();
        Ok((errands.iter_mut().map(own).collect(), wait_reply))
    }

    /// Prepares a call that was turned away to be sent again, and returns the pause before that.
    fn redirect(&self, link: &Link, errand: &mut Errand, error: &ServerError) -> Option<Duration> {
        let (topology, routes) = (self.topology, &self.topology.routes);
        errand.resends += 1;
        let later = self
            .has_time_for(MIGRATION_PAUSE)
            .then_some(MIGRATION_PAUSE);
        let soon = (errand.resends <= PROMPT_RESENDS)
            .then_some(Duration::ZERO)
            .or(later);
        let target = || redirection_target(&link.node.address, error);
        match error.code() {
            "NOSCRIPT" => {
                if let Payload::Script(script, command) = &mut errand.call.payload {
                    *command = script.with_source(command);
                }
                soon
            }
            "MOVED" if topology.is_cluster() => {
                routes.reassign(errand.call.slot, &target()?);
                routes.look_again();
                errand.detour = None;
                soon
            }
            "ASK" if topology.is_cluster() => {
                errand.detour = Some(routes.node(&target()?));
                soon
            }
            "TRYAGAIN" => {
                errand.detour = None;
                later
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

    async fn confirm(&self, link: &Link, answered: Vec<(Call, Value)>, wait_reply: Option<Value>) {
        let insist = answered.iter().any(|(call, _)| call.confirm);
        let give_up = self.start + self.topology.confirmation_time();
        let confirmed = pin!(async {
            Ok(self
                .topology
                .confirm(link, wait_reply, insist, give_up)
                .await)
        });
        let outcome = self.links.attend(link, self.start, None, confirmed).await;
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

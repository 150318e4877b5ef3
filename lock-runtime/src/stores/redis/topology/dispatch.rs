//! Takes calls to their primaries, and follows redirections.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::confirmation::NotConfirmed;
use super::connection::Connection;
use super::explain::says_replica;
use super::replica_queries::{FirstReplies, ReplicaQueries};
use super::routed_call::RoutedCall;
use super::{Address, Answer, Call, CallBody, Connections, Node, Topology, error_text, explain};
use crate::store::StoreError;
use crate::stores::redis::wire::{ServerError, Value};

/// The pause before a call returns to a slot that is being moved.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// How long a call that could not be sent waits to hear of a new primary.
const LOOKUP_GRACE: Duration = Duration::from_millis(200);

/// Enough for `MOVED`, `ASK` and `NOSCRIPT` in a row. More mean that nodes disagree on a slot.
const PROMPT_RESENDS: u32 = 3;

/// Work that is left. Steps run side by side, so a slow node delays only its own calls.
enum Step {
    /// After a pause, find the calls' primaries.
    Route(Vec<RoutedCall>, Duration),
    /// Wait for a lookup, since their slots have no known owner.
    Discover(Vec<RoutedCall>),
    Visit(Arc<Node>, Vec<RoutedCall>),
    /// The node failed these calls, and may have a successor.
    Recover(Arc<Node>, Vec<RoutedCall>, StoreError),
    /// Hold these answers back for the replicas, starting from what the same pipeline found out.
    Confirm(Arc<Connection>, Vec<(Call, Value)>, FirstReplies),
}

pub(super) struct Dispatch<'a> {
    connections: &'a Connections,
    topology: &'a Arc<Topology>,
    start: Instant,
}

impl<'a> Dispatch<'a> {
    pub fn new(connections: &'a Connections, start: Instant) -> Self {
        Self {
            connections,
            topology: &connections.topology,
            start,
        }
    }

    pub async fn run(&self, calls: Vec<Call>) {
        let only_primary = match &calls[..] {
            [call] => self.topology.routes.owner(call.slot),
            _ if self.topology.is_cluster() => None,
            _ => self.topology.routes.owner(0),
        };
        let routed_calls = calls.into_iter().map(|call| RoutedCall {
            call,
            detour: None,
            resends: 0,
        });
        let steps = match only_primary {
            Some(primary) => self.visit(&primary, routed_calls.collect()).await,
            None => self.route(routed_calls.collect()),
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
            Step::Route(routed_calls, pause) => {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                self.route(routed_calls)
            }
            Step::Discover(routed_calls) => self.discover(routed_calls).await,
            Step::Visit(node, routed_calls) => self.visit(&node, routed_calls).await,
            Step::Recover(node, routed_calls, error) => {
                self.recover(&node, routed_calls, &error).await
            }
            Step::Confirm(connection, answered, first) => {
                self.confirm(&connection, answered, first).await;
                Vec::new()
            }
        }
    }

    fn route(&self, routed_calls: Vec<RoutedCall>) -> Vec<Step> {
        let mut groups: Vec<(Option<Arc<Node>>, Vec<RoutedCall>)> = Vec::new();
        for routed_call in routed_calls {
            let node = (routed_call.detour.clone())
                .or_else(|| self.topology.routes.owner(routed_call.call.slot));
            let identity = node.as_ref().map(Arc::as_ptr);
            match groups
                .iter_mut()
                .find(|(other, _)| other.as_ref().map(Arc::as_ptr) == identity)
            {
                Some((_, group)) => group.push(routed_call),
                None => groups.push((node, vec![routed_call])),
            }
        }
        let step = |(node, group)| match node {
            Some(node) => Step::Visit(node, group),
            None => Step::Discover(group),
        };
        groups.into_iter().map(step).collect()
    }

    async fn discover(&self, routed_calls: Vec<RoutedCall>) -> Vec<Step> {
        let topology = self.topology;
        let lookup = topology.routes.find_owner(routed_calls[0].call.slot);
        let found = (timeout_at(self.start + topology.timeout(), lookup).await)
            .unwrap_or_else(|_| Err(topology.connector.silence(&topology.seeds[0])));
        let mut routed = Vec::new();
        for routed_call in routed_calls {
            match &found {
                Err(error) if topology.routes.owner(routed_call.call.slot).is_none() => {
                    routed_call.fail(error);
                }
                _ => routed.push(routed_call),
            }
        }
        self.route(routed)
    }

    /// Sends one node's calls as one pipeline, and deals with the replies.
    async fn visit(&self, node: &Arc<Node>, mut routed_calls: Vec<RoutedCall>) -> Vec<Step> {
        let may_grant = routed_calls.iter().any(|routed| routed.call.confirm);
        let connection = self.connections.connection_to(node, may_grant).await;
        let patience = routed_calls
            .iter()
            .filter_map(|routed_call| routed_call.call.patience)
            .min();
        let is_checked = |call: &Call| call.confirm || self.topology.checks_every_call();
        let needs_check = routed_calls
            .iter()
            .any(|routed_call| is_checked(&routed_call.call));

        let exchanged = {
            let exchange = pin!(self.exchange(&connection, &mut routed_calls, needs_check));
            self.connections
                .attend(&connection, self.start, patience, exchange)
                .await
        };
        let (replies, first) = match exchanged {
            Ok(exchanged) => exchanged,
            Err(error) => return vec![Step::Recover(Arc::clone(node), routed_calls, error)],
        };

        self.topology.watch_endpoint(&connection);
        let is_confirmed = !needs_check || self.topology.is_confirmed(node, &first);
        let (mut unconfirmed, mut again, mut pause) = (Vec::new(), Vec::new(), Duration::ZERO);
        let mut replies = replies.into_iter();
        for mut routed_call in routed_calls {
            let value = routed_call.take_reply(&mut replies);
            if let Value::ServerError(error) = value {
                match self.redirect(&connection, &mut routed_call, &error) {
                    Some(own) => {
                        pause = pause.max(own);
                        again.push(routed_call);
                    }
                    None if error.code() == "MOVED" && self.topology.is_cluster() => {
                        let cause =
                            "the key's slot is being moved (MOVED); let the resharding finish";
                        routed_call.fail(&StoreError::transient(cause));
                    }
                    None => routed_call.fail(&explain(&error_text(&error))),
                }
            } else if is_confirmed || !is_checked(&routed_call.call) || is_turned_away(&value) {
                let unconfirmed = None;
                (routed_call.call.done)(Ok(Answer { value, unconfirmed }));
            } else {
                unconfirmed.push((routed_call.call, value));
            }
        }
        let confirm =
            (!unconfirmed.is_empty()).then(|| Step::Confirm(connection, unconfirmed, first));
        let resend = (!again.is_empty()).then(|| Step::Route(again, pause));
        confirm.into_iter().chain(resend).collect()
    }

    /// Calls that were never sent go to the node's successor, if a lookup promptly finds one.
    async fn recover(
        &self,
        node: &Node,
        routed_calls: Vec<RoutedCall>,
        error: &StoreError,
    ) -> Vec<Step> {
        if !error.may_have_run && self.has_time_for(LOOKUP_GRACE) {
            if !self.topology.is_standalone() {
                let routes = &self.topology.routes;
                let lookup = routes.until_agreed_since(std::time::Instant::now());
                let lookup = timeout(LOOKUP_GRACE, lookup).map(Ok);
                node.while_primary(lookup).await.ok();
            }
            if node.is_deposed() {
                let direct = |routed_call| RoutedCall {
                    detour: None,
                    ..routed_call
                };
                return self.route(routed_calls.into_iter().map(direct).collect());
            }
        }
        for routed_call in routed_calls {
            routed_call.fail(error);
        }
        Vec::new()
    }

    /// Whether a call that pauses this long still has half of the timeout for its answer.
    fn has_time_for(&self, pause: Duration) -> bool {
        self.start.elapsed() + pause < self.topology.timeout() / 2
    }

    /// Returns the replies to the calls' commands, and those to the questions about replicas behind them.
    async fn exchange(
        &self,
        connection: &Connection,
        routed_calls: &mut [RoutedCall],
        needs_check: bool,
    ) -> Result<(Vec<Value>, FirstReplies), StoreError> {
        let multiplexer = connection.opened().await?;
        self.topology
            .check_sharding(routed_calls.iter().map(|routed| routed.call.sharding))?;
        let replica_queries = if needs_check {
            self.topology.replica_queries(connection)
        } else {
            ReplicaQueries::default()
        };
        let queries: Vec<_> = replica_queries.commands().collect();
        let calls = routed_calls.iter().flat_map(RoutedCall::commands);
        let sent = multiplexer.send(calls.chain(&queries));
        let mut replies = connection.replies(sent).await?;
        let first = replica_queries.take_replies(&connection.node, &mut replies);
        Ok((replies, first))
    }

    /// Prepares a call that was turned away to be sent again, and returns the pause before that.
    fn redirect(
        &self,
        connection: &Connection,
        routed_call: &mut RoutedCall,
        error: &ServerError,
    ) -> Option<Duration> {
        let (topology, routes) = (self.topology, &self.topology.routes);
        routed_call.resends += 1;
        let later = self
            .has_time_for(MIGRATION_PAUSE)
            .then_some(MIGRATION_PAUSE);
        let soon = (routed_call.resends <= PROMPT_RESENDS)
            .then_some(Duration::ZERO)
            .or(later);
        let target = || redirection_target(&connection.node.address, error);
        match error.code() {
            "NOSCRIPT" => {
                if let CallBody::Script(script, command) = &mut routed_call.call.body {
                    script.add_source(command);
                }
                soon
            }
            "MOVED" if topology.is_cluster() => {
                routes.reassign(routed_call.call.slot, &target()?);
                routes.look_again();
                routed_call.detour = None;
                soon
            }
            "ASK" if topology.is_cluster() => {
                routed_call.detour = Some(routes.node(&target()?));
                soon
            }
            "TRYAGAIN" => {
                routed_call.detour = None;
                later
            }
            // The endpoint has begun to shard, which a new connection will find out.
            "CROSSSLOT" if !topology.uses_slots() => {
                topology.start_over(connection);
                None
            }
            code if code == "NOAUTH" || says_replica(error) => {
                topology.start_over(connection);
                (routed_call.resends == 1).then_some(Duration::ZERO)
            }
            "CLUSTERDOWN" | "MASTERDOWN" | "LOADING" => {
                routes.look_again();
                None
            }
            _ => None,
        }
    }

    async fn confirm(
        &self,
        connection: &Arc<Connection>,
        answered: Vec<(Call, Value)>,
        first: FirstReplies,
    ) {
        let needs_replicas = answered.iter().any(|(call, _)| call.confirm);
        let give_up = self.start + self.topology.confirmation_time();
        let confirmed = pin!(async {
            Ok(self
                .topology
                .confirm(connection, first, needs_replicas, give_up)
                .await)
        });
        let outcome = self
            .connections
            .attend(connection, self.start, None, confirmed)
            .await;
        let outcome = outcome.unwrap_or_else(|silence| Err(NotConfirmed::MaybeNotPrimary(silence)));
        for (call, value) in answered {
            let unconfirmed = match &outcome {
                Ok(()) => Ok(None),
                Err(NotConfirmed::NotReplicated(why)) => {
                    Ok(call.confirm.then(|| why.clone().after_sending()))
                }
                Err(NotConfirmed::MaybeNotPrimary(why)) => Err(why.clone().after_sending()),
            };
            (call.done)(unconfirmed.map(|unconfirmed| Answer { value, unconfirmed }));
        }
    }
}

/// Whether plain commands have reached a node that will not serve them. The script that follows is
/// redirected, and confirmed where it runs.
fn is_turned_away(replies: &Value) -> bool {
    let Value::Array(replies) = replies else {
        return false;
    };
    matches!(replies.first(), Some(Value::ServerError(error)) if matches!(error.code(), "MOVED" | "NOAUTH"))
}

/// Reads the `3999 10.0.0.1:6381` of a `MOVED` or an `ASK`.
fn redirection_target(sender: &Address, error: &ServerError) -> Option<Address> {
    let (_slot, target) = error.details()?.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    Some(sender.peer(host, port.parse().ok()?))
}

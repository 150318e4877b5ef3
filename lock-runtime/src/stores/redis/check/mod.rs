//! Looks for server settings that weaken or slow locks. It changes nothing.

mod commands;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use super::names::{REDISSON_CHANNELS, derived};
use super::topology::{Info, Node, Sharding, Topology, error_text, is_refusal};
use crate::env::background;
use crate::store::{Finding, Severity, StoreError, Topic};
use crate::stores::redis::wire::{Cmd, Value};

/// How soon the check at first use is tried again after an outage.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Checkup {
    topology: Arc<Topology>,
    at_first_use: OnceLock<JoinSet<()>>,
}

impl Checkup {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self {
            topology,
            at_first_use: OnceLock::new(),
        }
    }

    pub fn findings(&self) -> impl Future<Output = Result<Vec<Finding>, StoreError>> + use<> {
        let topology = Arc::clone(&self.topology);
        async move {
            let reports = examine_all(&topology).await?.into_iter();
            Ok(reports.flat_map(|report| report.findings).collect())
        }
    }

    /// The first call logs the findings that call for action, from the background.
    pub fn warn_once(&self) {
        self.at_first_use.get_or_init(|| {
            let topology = Arc::clone(&self.topology);
            background::spawn_owned(async move {
                let reports = loop {
                    match examine_all(&topology).await {
                        Ok(reports) => break reports,
                        Err(error) if error.severity != Severity::Transient => return,
                        Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                    }
                    topology.routes.activity.until_in_use().await;
                };
                let mut urgent: Vec<_> = reports.iter().flat_map(|report| &report.urgent).collect();
                // The nodes of a cluster are usually set up alike.
                urgent.sort_by_key(|finding| &finding.message);
                urgent.dedup_by_key(|finding| finding.message.clone());
                for finding in urgent {
                    let (server, message) = (finding.server.clone(), finding.message.clone());
                    background::report(move || tracing::warn!(server, "{message}"));
                }
            })
        });
    }
}

/// What was found on one primary.
struct Report {
    server: String,
    findings: Vec<Finding>,
    /// Those of them that are logged unasked.
    urgent: Vec<Finding>,
}

impl Report {
    fn note(&mut self, topic: Topic, message: impl Into<String>) {
        self.findings.push(Finding {
            topic,
            server: self.server.clone(),
            message: message.into(),
        });
    }

    fn warn(&mut self, topic: Topic, message: impl Into<String>) {
        self.note(topic, message);
        self.urgent.extend(self.findings.last().cloned());
    }
}

async fn examine_all(topology: &Topology) -> Result<Vec<Report>, StoreError> {
    let primaries = topology.primaries().await?;
    try_join_all(primaries.iter().map(|node| examine(topology, node))).await
}

async fn examine(topology: &Topology, node: &Node) -> Result<Report, StoreError> {
    let mut report = Report {
        server: node.address.to_string(),
        findings: Vec::new(),
        urgent: Vec::new(),
    };
    let key = topology.untagged_own_key("check");
    let mut probes = commands::probes(&key);
    probes.extend([
        command("WAIT 0 1", &key),
        command("EXISTS K", &derived("", &key).concat()),
        command("PUBLISH K 0", &key),
        command("PUBLISH K 0", &derived(REDISSON_CHANNELS[0], &key).concat()),
        command("PUBLISH K 0", &derived(REDISSON_CHANNELS[1], &key).concat()),
        command("SUBSCRIBE K", &key),
    ]);
    let handshake = topology.timed_handshake(node, &probes).await?;
    let Some((
        to_commands,
        [
            wait,
            reader_key,
            publish,
            mutex_channel,
            rw_channel,
            subscribe,
        ],
    )) = handshake.replies.split_last_chunk()
    else {
        unreachable!("each probe has a reply");
    };

    commands::judge(&mut report, &topology.prefix, to_commands);
    match &handshake.sharding {
        Ok(sharding) => judge_sharding(&mut report, *sharding),
        Err(error) if error.severity == Severity::Transient => return Err(error.clone()),
        Err(error) => report.note(Topic::Server, &*error.message),
    }
    judge_eviction(&mut report, handshake.info.as_ref(), topology.sharding());
    let prefix = &topology.prefix;
    if topology.sharding().passes_keyless_commands() && (refused(publish) || refused(subscribe)) {
        report.warn(Topic::Acl, format!(
            "pub/sub is not allowed, so waiters poll and are slower; grant `&{prefix}* +@pubsub`"
        ));
    }
    if denial(mutex_channel).or(denial(rw_channel)).is_some() {
        report.note(
            Topic::Acl,
            "Redisson's channels are not allowed, so its waiters are not woken; \
            to share locks with Java, grant `&redisson_lock__channel:* &redisson_rwlock:*`",
        );
    }
    if denial(reader_key).is_some() {
        let opening = if prefix.contains('{') { "" } else { "{" };
        report.note(Topic::Acl, format!(
            "Redisson's reader keys are not allowed, so read locks work but are not shared with \
             Java readers; grant `~{opening}{prefix}*`"
        ));
    }
    if let Some(info) = &handshake.info {
        judge_persistence(&mut report, info);
        let connected = Topology::count_replicas(node, info);
        judge_replicas(topology, &mut report, connected, refused(wait));
    } else {
        report.note(
            Topic::Acl,
            "INFO is not allowed, so a slow replica looks like one that has left, \
            and a quorum cannot tell how long the server has been up; grant `+info`",
        );
    }
    Ok(report)
}

fn judge_replicas(topology: &Topology, report: &mut Report, connected: u32, refuses_wait: bool) {
    match (topology.replicas, connected) {
        (Some(demanded), _) if demanded > connected => report.note(Topic::Replicas, format!(
            "`replicas({demanded})` asks for more than the {connected} that are connected, so no lock \
             is granted; add replicas, or ask for fewer"
        )),
        (_, 0) => report.note(Topic::Replicas, "no replica is connected, so locks are unavailable \
            while this server is down; add one, with Sentinel or in a cluster"),
        (Some(0), _) => report.note(Topic::Replicas, "with `replicas(0)` a failover can lose a held \
            lock; remove that setting"),
        _ if refuses_wait => report.warn(Topic::Replicas, "WAIT is not allowed, so replicas cannot \
            confirm locks and a failover can lose one; allow it"),
        _ => {}
    }
}

fn judge_sharding(report: &mut Report, sharding: Sharding) {
    match sharding {
        Sharding::ByFirstKey => report.note(
            Topic::Server,
            "a proxy shards the keys over several servers, so each lock takes a call of its own, \
             waiters poll, and a failover or a restart can lose a held lock; the other findings \
             are about one of those servers",
        ),
        Sharding::OneOfSeveral => report.note(
            Topic::Server,
            "the locks are on one of several servers behind a proxy, so waiters poll, and the other \
             findings may be about another of them",
        ),
        Sharding::Unknown => report.note(
            Topic::Server,
            "it could not be shown to be one server, so each lock takes a call of its own; \
             connect without a proxy that routes by key",
        ),
        Sharding::OneServer | Sharding::BySlot | Sharding::Cluster => {}
    }
}

/// Whether a full server removes held locks.
fn judge_eviction(report: &mut Report, info: Option<&Info>, sharding: Sharding) {
    let field = |name| info.and_then(|info| info.field(name));
    match field("maxmemory_policy") {
        // A managed service may enforce a limit that it does not show.
        Some(policy) if policy != "noeviction" && field("maxmemory") != Some("0") => report.warn(Topic::Eviction, format!(
            "maxmemory-policy is {policy}, so a full server evicts held locks; set it to noeviction"
        )),
        Some(_) if !sharding.has_several_servers() => {}
        _ => report.note(
            Topic::Eviction,
            "it is unknown whether held locks can be evicted, since INFO is not allowed or does \
             not say; make sure that maxmemory-policy is noeviction on every server",
        ),
    }
}

fn judge_persistence(report: &mut Report, info: &Info) {
    if info.field("aof_enabled") == Some("0") {
        report.note(
            Topic::Persistence,
            "appendonly is off, so a restart loses held locks and done \
            markers; turn it on, with appendfsync always",
        );
    }
}

fn command(text: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::default();
    for word in text.split(' ') {
        command.arg(if word == "K" { key } else { word.as_bytes() });
    }
    command
}

/// By an ACL or by a proxy.
fn refused(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if is_refusal(error))
}

/// The text of a refusal by an ACL.
fn denial(reply: &Value) -> Option<String> {
    match reply {
        Value::ServerError(error) if error.code() == "NOPERM" => Some(error_text(error)),
        _ => None,
    }
}

//! Finds the server for a key and runs scripts there: on one server, behind Sentinel or in a cluster.
//!
//! [`Topology`] is what a client knows about its servers, shared by all runtimes. [`Connections`] are one
//! runtime's connections to them.

mod call;
#[cfg(feature = "cluster")]
mod cluster;
mod confirmation;
mod connection;
mod connections;
mod connector;
mod control;
mod dispatch;
mod endpoint;
mod explain;
mod handshake;
mod moved_endpoint;
mod node;
mod pool;
mod product;
mod quiet;
mod replica_queries;
mod replicas;
mod restarts;
mod routed_call;
mod routes;
#[cfg(feature = "sentinel")]
mod sentinel;
#[cfg(feature = "sentinel")]
mod sentinel_groups;
mod server_run;
mod sharding;
mod slots;
mod url;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::names::{OWN_MARK, Text};
use crate::store::{Identity, StoreError};

pub(crate) use crate::stores::common::{Address, Credentials, RestartDelay, Settings, Stream};
pub(crate) use call::{Answer, Call, CallBody, Done, Script};
pub(crate) use connections::Connections;
pub(crate) use connector::Connector;
pub(crate) use control::ControlConnection;
use endpoint::Findings;
pub(crate) use explain::{
    error_text, explain, is_cross_slot, is_refusal, is_unknown_in_script, is_unrecognised, parse,
};
pub(crate) use handshake::Info;
pub(crate) use node::Node;
pub(crate) use restarts::has_restarted;
pub(crate) use routes::Routes;
pub(crate) use sharding::Sharding;
pub(crate) use slots::slot_of;
use url::{Layout, Target};

pub(crate) struct Topology {
    layout: Layout,
    /// The addresses in the URL.
    pub seeds: Vec<Address>,
    /// How every key of the client starts.
    pub prefix: String,
    findings: RwLock<Findings>,
    /// See [`Settings::replicas`].
    pub replicas: Option<u32>,
    pub wakes_redisson: bool,
    pub connector: Arc<Connector>,
    pub routes: Arc<Routes>,
    /// Weak, since each open connection keeps the topology alive.
    background_pool: Mutex<std::sync::Weak<pool::Pool>>,
    pub restart_delay: RestartDelay,
    /// See [`server_id`](Self::server_id). A quorum reads it for each request.
    latest_run: AtomicU64,
}

impl Topology {
    /// Does no I/O and needs no runtime.
    pub fn open(
        url: &str,
        prefix: &str,
        settings: Settings,
        identity: Arc<Identity>,
    ) -> Result<Arc<Self>, StoreError> {
        let target = Target::parse(url)?;
        let (replicas, wakes_redisson) = (settings.replicas, settings.wakes_redisson);
        let restart_delay = settings.restart_delay.clone();
        let connector = Arc::new(Connector::new(&target, settings)?);
        let Target { layout, seeds, .. } = target;
        let routes = match &layout {
            Layout::Standalone => Routes::fixed(seeds[0].clone(), identity),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel { name, credentials } => {
                let connector = connector.for_sentinels(credentials.clone());
                sentinel::routes(name.clone(), seeds.clone(), connector, identity)
            }
            #[cfg(feature = "cluster")]
            Layout::Cluster => cluster::routes(seeds.clone(), Arc::clone(&connector), identity),
        };
        if routes.is_sharded() {
            slots::check_prefix(prefix)?;
        }
        Ok(Arc::new(Self {
            layout,
            seeds,
            prefix: prefix.to_owned(),
            findings: RwLock::default(),
            replicas,
            wakes_redisson,
            connector,
            routes,
            background_pool: Mutex::default(),
            restart_delay,
            latest_run: AtomicU64::new(0),
        }))
    }

    pub fn is_standalone(&self) -> bool {
        matches!(self.layout, Layout::Standalone)
    }

    pub fn is_cluster(&self) -> bool {
        self.routes.is_sharded()
    }

    pub fn timeout(&self) -> Duration {
        self.connector.timeout
    }

    pub fn uses_slots(&self) -> bool {
        self.sharding().uses_slots()
    }

    /// How the library's own keys in a slot start.
    pub fn write_own_start(&self, slot: u16, out: &mut Text) {
        out.extend_from_slice_copy(self.prefix.as_bytes());
        out.push(OWN_MARK);
        if self.uses_slots() {
            // As a hash tag, this number puts a key in the slot.
            let tag = slots::tag_for(slot);
            out.push(b'{');
            out.extend_from_slice_copy(itoa::Buffer::new().format(tag).as_bytes());
            out.push(b'}');
        }
    }

    /// One of the library's own keys that belongs in no particular slot.
    pub fn untagged_own_key(&self, name: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), &[OWN_MARK], name.as_bytes()].concat()
    }

    fn own_key(&self, slot: u16, name: &str) -> Vec<u8> {
        let mut start = Text::new();
        self.write_own_start(slot, &mut start);
        [&start, name.as_bytes()].concat()
    }

    /// Waits for the first lookup, within the timeout.
    pub async fn primaries(&self) -> Result<Vec<Arc<Node>>, StoreError> {
        let primaries = self.routes.primaries();
        self.connector.in_time(&self.seeds[0], primaries).await
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        self.routes.stop_looking();
    }
}

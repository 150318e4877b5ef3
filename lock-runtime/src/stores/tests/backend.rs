//! A store of each sort, whose time a test can move on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use lock_tests::{PATIENCE, PgBouncer, Proxy, Server};

use super::database::Database;
use crate::env::{Env, Mutex, SharedEnv, System, background};
use crate::rules::time::Moment;
use crate::store::{
    Acquisition, Attempt, Identity, Kind, Release, Renewal, Reply, SharedStore, StoreError, Verdict,
};
use crate::stores::memory::MemoryServer;
use crate::stores::postgres::PostgresStore;
use crate::stores::quorum::QuorumStore;
use crate::stores::redis::RedisStore;
use crate::stores::redis::topology::{Settings, Topology};

const PREFIX: &str = "lock:";

/// A memory server needs nothing of its environment but the time.
#[derive(Default)]
pub struct ManualClock {
    elapsed: Mutex<Duration>,
}

impl Env for ManualClock {
    fn now(&self) -> Moment {
        Moment::START + *self.elapsed.lock()
    }

    fn sleep_until(&self, _: Moment) -> BoxFuture<'static, ()> {
        unreachable!("the memory store sets no timer")
    }

    fn spawn(&self, _: BoxFuture<'static, ()>) {
        unreachable!("the memory store starts no task")
    }

    fn random(&self) -> u64 {
        unreachable!("the memory store leaves nothing to chance")
    }
}

pub enum Backend {
    Memory(Arc<MemoryServer>, Arc<ManualClock>),
    /// Clients go through the proxy, if there is one.
    Redis(Box<Server>, Option<Proxy>),
    Quorum(Box<[Server; 3]>),
    /// Clients go through the pooler, if there is one.
    Postgres(Box<Database>, Option<PgBouncer>),
}

impl Backend {
    pub fn memory() -> Self {
        let clock = Arc::new(ManualClock::default());
        Self::Memory(MemoryServer::new(Arc::clone(&clock) as SharedEnv, 0), clock)
    }

    pub fn redis() -> Self {
        Self::Redis(Box::new(Server::start()), None)
    }

    pub fn redis_behind(proxy: impl FnOnce(&Server) -> Proxy) -> Self {
        let server = Server::start();
        let proxy = proxy(&server);
        Self::Redis(Box::new(server), Some(proxy))
    }

    pub fn quorum() -> Self {
        Self::Quorum(Box::new([(); 3].map(|()| Server::start())))
    }

    pub fn postgres() -> Self {
        Self::Postgres(Box::new(Database::start()), None)
    }

    pub fn pgbouncer() -> Self {
        let database = Database::start();
        let bouncer = PgBouncer::start(&database.server);
        Self::Postgres(Box::new(database), Some(bouncer))
    }

    pub fn pause(&self) {
        self.servers().iter().for_each(Server::pause);
        if let Self::Postgres(database, _) = self {
            database.server.pause();
        }
    }

    /// Those that run Redis.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Memory(..) | Self::Postgres(..) => &[],
            Self::Redis(server, _) => std::slice::from_ref(server),
            Self::Quorum(servers) => servers.as_slice(),
        }
    }

    /// Moves the store's time on without waiting. On a server, real time passes as well.
    pub fn pass(&self, time: Duration) {
        if let Self::Memory(_, clock) = self {
            *clock.elapsed.lock() += time;
        }
        self.shift_servers(&time.as_millis().to_string());
    }

    /// Undoes this much of the real time that has passed on a server.
    pub fn rewind(&self, time: Duration) {
        self.shift_servers(&format!("-{}", time.as_millis()));
    }

    fn shift_servers(&self, millis: &str) {
        if let Self::Postgres(database, _) = self {
            database.pass(millis);
        }
        for server in self.servers() {
            server.run(("EVAL", include_str!("pass_time.lua"), 0, millis));
        }
    }

    pub fn client(&self, id: u64) -> Client {
        self.client_with_timeout(id, PATIENCE)
    }

    pub fn client_with_timeout(&self, id: u64, timeout: Duration) -> Client {
        let identity = Identity::new(id, format!("client-{id}"));
        let settings = Settings {
            timeout,
            ..Settings::default()
        };
        let open = |url: String| redis_store(&url, &settings, &identity);
        let mut nodes = Vec::new();
        let store = match self {
            Self::Memory(server, _) => server.connect(&identity),
            Self::Redis(server, None) => open(server.url()),
            Self::Redis(_, Some(proxy)) => open(proxy.url()),
            Self::Postgres(database, bouncer) => {
                let url = bouncer
                    .as_ref()
                    .map_or(database.server.url(), PgBouncer::url);
                Arc::new(PostgresStore::open(&url, PREFIX, settings.clone(), &identity).unwrap())
            }
            Self::Quorum(servers) => {
                nodes.extend(servers.iter().map(|node| (node.url(), open(node.url()))));
                let quorum = QuorumStore::new(System::shared(), &identity, timeout, nodes.clone());
                Arc::new(quorum.unwrap())
            }
        };
        Client {
            store,
            identity,
            nodes,
        }
    }
}

fn redis_store(url: &str, settings: &Settings, identity: &Arc<Identity>) -> SharedStore {
    let topology = Topology::open(url, PREFIX, settings.clone(), Arc::clone(identity));
    Arc::new(RedisStore::new(topology.unwrap(), PREFIX, identity))
}

pub struct Client {
    pub store: SharedStore,
    pub identity: Arc<Identity>,
    /// A quorum's, by name.
    nodes: Vec<(String, SharedStore)>,
}

impl Client {
    /// For a Redis deployment that is no [`Backend`].
    #[cfg(feature = "cluster")]
    pub fn of_url(url: &str) -> Self {
        let identity = Identity::new(1, "client".into());
        let settings = Settings {
            timeout: PATIENCE,
            ..Settings::default()
        };
        Self {
            store: redis_store(url, &settings, &identity),
            identity,
            nodes: Vec::new(),
        }
    }

    pub fn try_send<T>(&self, request: impl Request<T>) -> Result<T, StoreError> {
        background::block_on(async {
            let answer = request.start(&self.store).await;
            // A quorum answers before its slowest node does. A node answers in order.
            self.store.flush().await?;
            for (_, node) in &self.nodes {
                node.renew(Acquisition::fresh("barrier", Kind::Mutex).check())
                    .await?;
            }
            answer
        })
    }

    #[track_caller]
    pub fn send<T>(&self, request: impl Request<T>) -> T {
        self.try_send(request).expect("the store answers")
    }
}

pub trait Request<T> {
    fn start(self, store: &SharedStore) -> Reply<T>;
}

impl Request<Verdict> for Attempt {
    fn start(self, store: &SharedStore) -> Reply<Verdict> {
        store.acquire(self)
    }
}

impl Request<bool> for Renewal {
    fn start(self, store: &SharedStore) -> Reply<bool> {
        store.renew(self)
    }
}

impl Request<bool> for Release {
    fn start(self, store: &SharedStore) -> Reply<bool> {
        store.release(self)
    }
}

impl<T, F: FnOnce(&SharedStore) -> Reply<T>> Request<T> for F {
    fn start(self, store: &SharedStore) -> Reply<T> {
        self(store)
    }
}

/// The plainest request of each sort. Tests change its fields for the others.
impl Acquisition {
    pub(super) fn fresh(key: &str, kind: Kind) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            key: key.into(),
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            kind,
            label: None,
        }
    }

    pub(super) fn attempt(&self, ttl: Duration) -> Attempt {
        Attempt {
            acquisition: self.clone(),
            ttl,
            queue: false,
            unless_done: false,
            others_waiting: 0,
            takeover: None,
        }
    }

    pub(super) fn queued_attempt(&self, ttl: Duration) -> Attempt {
        Attempt {
            queue: true,
            ..self.attempt(ttl)
        }
    }

    pub(super) fn renewal(&self, ttl: Duration) -> Renewal {
        Renewal {
            acquisition: self.clone(),
            ttl,
            min_stamp: None,
            patience: PATIENCE,
            details: None,
        }
    }

    pub(super) fn check(&self) -> Renewal {
        self.renewal(Duration::ZERO)
    }

    pub(super) fn release(&self) -> Release {
        Release {
            acquisition: self.clone(),
            done_for: None,
            tombstone: false,
            value: None,
            ticket: None,
            is_brief: false,
        }
    }
}

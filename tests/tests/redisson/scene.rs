//! What a test is given: servers that all tests share, and a key of its own.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use lock_runtime::{Client, LockRequest};
use lock_tests::{Cluster, Deployment, Options, Process, Server, Topology, eventually};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::java::{Java, LONG_LEASE};

pub static STANDALONE: LazyLock<Deployment> = LazyLock::new(|| Topology::Standalone.start());
pub static CLUSTER: LazyLock<Deployment> = LazyLock::new(|| {
    let no_failover = Options::default().config("cluster-node-timeout 60000");
    Deployment::Cluster(Cluster::start_with(1, &no_failover))
});

static MACHINE: RwLock<()> = RwLock::const_new(());

pub struct Scene {
    pub client: Client,
    /// As Rust names the lock.
    pub key: &'static str,
    /// As Java names it.
    pub whole_key: String,
    pub servers: &'static Deployment,
    sharing: Option<RwLockReadGuard<'static, ()>>,
    alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Scene {
    pub async fn new(servers: &'static LazyLock<Deployment>, key: &'static str) -> Self {
        let sharing = Some(MACHINE.read().await);
        Self {
            client: servers.access(None).builder().build().unwrap(),
            key,
            whole_key: format!("lock:{key}"),
            servers,
            sharing,
            alone: None,
        }
    }

    /// Keeps the other tests' JVMs off the machine, for a test that is about time.
    pub async fn run_alone(&mut self) {
        self.sharing = None;
        self.alone = Some(MACHINE.write().await);
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.servers, Deployment::Cluster(_))
    }

    pub fn java(&self) -> Java {
        self.java_with(&self.whole_key, LONG_LEASE)
    }

    pub fn java_with(&self, name: &str, lease: Duration) -> Java {
        let topology = if self.is_cluster() {
            "cluster"
        } else {
            "single"
        };
        Java::start(topology, &self.servers.nodes()[0].url(), name, lease)
    }

    /// Starts a Rust process, and gives it a command.
    pub fn rust(&self, command: &str) -> Process {
        let url = match self.servers {
            Deployment::Cluster(cluster) => cluster.url(),
            _ => self.servers.nodes()[0].url(),
        };
        let mut worker = Command::new(env!("CARGO_BIN_EXE_worker"));
        let process = Process::spawn(worker.arg(url));
        process.send(command);
        process
    }

    /// Our lock of the kind that the Java driver calls `kind`.
    pub fn lock(&self, kind: &str) -> LockRequest {
        let request = self.client.lock(self.key);
        match kind {
            "read" => request.read(),
            "write" => request.write(),
            "semaphore" => request.max_holders(2),
            _ => request,
        }
    }

    pub fn server_of(&self, whole_key: &str) -> &Server {
        self.servers.owners(whole_key)[0]
    }

    /// The channel on which Redisson's waiters for a lock of this kind listen.
    pub fn channel(&self, kind: &str) -> String {
        match kind {
            "read" | "write" => format!("redisson_rwlock:{{{}}}", self.whole_key),
            _ => format!("redisson_lock__channel:{{{}}}", self.whole_key),
        }
    }

    /// Waits for a subscriber of the lock's channel, or for there to be none.
    pub async fn await_listener(&self, kind: &str, is_sharded: bool, is_there: bool) {
        let query = if is_sharded { "SHARDNUMSUB" } else { "NUMSUB" };
        let command = ("PUBSUB", query, self.channel(kind));
        let has_one = |node: &Server| node.query::<(String, u32)>(&command).1 > 0;
        let is_so = async || self.servers.nodes().iter().any(has_one) == is_there;
        eventually("the channel gains or loses its listener", is_so).await;
    }

    /// Redisson 3.17 predates sharded channels.
    pub fn java_is_sharded(&self) -> bool {
        self.is_cluster() && !crate::java::version().starts_with("3.17.")
    }

    /// Has Java wait for a lock that is taken, and returns once it is listening.
    pub async fn start_java_waiter(&self, java: &Java, kind: &str) {
        let is_sharded = self.java_is_sharded();
        self.await_listener(kind, is_sharded, false).await;
        java.begin("lock", kind, LONG_LEASE.as_millis());
        self.await_listener(kind, is_sharded, true).await;
        // It tries once more after subscribing, and only then depends on a message.
        let answer = java.process.line_within(Duration::from_millis(300));
        assert_eq!(answer, None, "Java got a lock that is taken");
    }
}

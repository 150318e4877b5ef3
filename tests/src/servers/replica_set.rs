//! A primary and its replicas.

use super::{Options, Server};
use crate::eventually_blocking;

#[derive(Debug)]
pub struct ReplicaSet {
    /// The first starts as the primary.
    pub nodes: Vec<Server>,
}

impl ReplicaSet {
    pub fn start(replicas: usize) -> Self {
        Self::start_with(replicas, &Options::default())
    }

    pub fn start_with(replicas: usize, options: &Options) -> Self {
        let mut nodes = vec![Server::start_with(options)];
        let follower = options
            .clone()
            .config(format!("replicaof 127.0.0.1 {}", nodes[0].port()));
        nodes.extend((0..replicas).map(|_| Server::start_with(&follower)));
        nodes[0].await_replicas(replicas);
        Self { nodes }
    }

    /// The node that started as the primary.
    pub fn primary(&self) -> &Server {
        &self.nodes[0]
    }

    /// The nodes that started as replicas.
    pub fn replicas(&self) -> &[Server] {
        &self.nodes[1..]
    }

    pub fn url(&self) -> String {
        self.primary().url()
    }
}

impl Server {
    /// Waits until this many replicas confirm what this primary writes.
    pub fn await_replicas(&self, count: usize) {
        eventually_blocking("the replicas confirm a write", || {
            let mut connection = self.connect().expect("the primary is up");
            // Outside a cluster, a message is replicated like a write, and it leaves no key.
            let confirmed = redis::pipe()
                .publish("replication-probe", "")
                .ignore()
                .cmd("WAIT")
                .arg((count, 50))
                .query::<(usize,)>(&mut connection);
            confirmed.is_ok_and(|(confirmed,)| confirmed >= count)
        });
    }
}

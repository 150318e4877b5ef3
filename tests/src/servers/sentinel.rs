//! A replica set that three sentinels watch.

use std::collections::HashMap;

use super::{Options, ReplicaSet, Server, host_list};
use crate::{Port, eventually_blocking};

#[derive(Debug)]
pub struct Sentinel {
    pub sentinels: Vec<Server>,
    /// The first starts as the primary.
    pub nodes: Vec<Server>,
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "locks";

    pub fn start(replicas: usize) -> Self {
        Self::start_with(replicas, &Options::default(), &Options::default())
    }

    /// The sentinels declare a primary dead after 2 s, unless `sentinel_options` has a
    /// `sentinel down-after-milliseconds` line.
    pub fn start_with(replicas: usize, node_options: &Options, sentinel_options: &Options) -> Self {
        let ReplicaSet { nodes } = ReplicaSet::start_with(replicas, node_options);
        let ports = [(); 3].map(|()| Port::reserve());
        let numbers = ports.each_ref().map(Port::number);
        let start = |port: Port| {
            let mut options = sentinel_options.clone().args(&["--sentinel"]);
            let config = config(port.number(), &numbers, &nodes);
            options.config.splice(0..0, config);
            Server::start_on(port, &options)
        };
        let sentinels = ports.map(start).into();
        let topology = Self { sentinels, nodes };
        topology.await_settled();
        topology
    }

    pub fn url(&self) -> String {
        let scheme = self.sentinels[0].scheme();
        let hosts = host_list(&self.sentinels);
        format!("{scheme}+sentinel://{hosts}/{}", Self::NAME)
    }

    /// The node that the first live sentinel names as the primary.
    pub fn primary(&self) -> &Server {
        let sentinel = self.live_sentinels().next().expect("a sentinel is up");
        self.primary_according_to(sentinel)
    }

    pub fn primary_according_to(&self, sentinel: &Server) -> &Server {
        let (_, port): (String, u16) =
            sentinel.query(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME));
        let node = self.nodes.iter().find(|node| node.port() == port);
        node.expect("the primary is one of the nodes")
    }

    /// Forces a failover, and returns the new primary as soon as one sentinel announces it.
    /// The old one goes on taking writes for some seconds.
    pub fn fail_over(&self) -> &Server {
        let old = self.primary().port();
        let sentinel = self.live_sentinels().next().expect("a sentinel is up");
        eventually_blocking("the sentinel starts a failover", || {
            let started = sentinel.try_query::<()>(("SENTINEL", "FAILOVER", Self::NAME));
            started.is_ok()
        });
        self.await_primary_other_than(old)
    }

    /// Waits until some sentinel names a primary on another port, and returns that.
    pub fn await_primary_other_than(&self, port: u16) -> &Server {
        let mut new = None;
        eventually_blocking("a sentinel announces a new primary", || {
            new = self
                .live_sentinels()
                .map(|sentinel| self.primary_according_to(sentinel))
                .find(|primary| primary.port() != port);
            new.is_some()
        });
        new.expect("one was announced")
    }

    /// Waits until every live sentinel sees one healthy primary that all other nodes follow.
    pub fn await_settled(&self) {
        eventually_blocking("the sentinels agree", || {
            let primary = self.primary().port();
            self.live_sentinels().all(|sentinel| {
                let replicas: Vec<HashMap<String, String>> =
                    sentinel.query(("SENTINEL", "REPLICAS", Self::NAME));
                let state: HashMap<String, String> =
                    sentinel.query(("SENTINEL", "MASTER", Self::NAME));
                let follows = |replica: &&HashMap<String, String>| {
                    replica["flags"] == "slave" && replica["master-port"] == primary.to_string()
                };
                state["flags"] == "master"
                    && state["port"] == primary.to_string()
                    && replicas.iter().filter(follows).count() == self.nodes.len() - 1
            })
        });
        self.primary().await_replicas(self.nodes.len() - 1);
    }

    fn live_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_up())
    }
}

/// Names every peer and replica, which saves the seconds that discovery takes.
fn config(own_port: u16, sentinel_ports: &[u16], nodes: &[Server]) -> Vec<String> {
    let name = Sentinel::NAME;
    let mut lines = vec![
        format!("sentinel monitor {name} 127.0.0.1 {} 2", nodes[0].port()),
        format!("sentinel myid {own_port:040}"),
        format!("sentinel down-after-milliseconds {name} 2000"),
        format!("sentinel failover-timeout {name} 3000"),
    ];
    let replicas = nodes[1..].iter().map(Server::port);
    lines.extend(replicas.map(|port| format!("sentinel known-replica {name} 127.0.0.1 {port}")));
    let peers = sentinel_ports.iter().filter(|&&port| port != own_port);
    lines.extend(
        peers.map(|port| format!("sentinel known-sentinel {name} 127.0.0.1 {port} {port:040}")),
    );
    lines
}

//! A Redis Cluster of three shards.

use super::{Options, Server, host_list};
use crate::eventually_blocking;
use crate::port::CLUSTER_BUS_OFFSET;

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

#[derive(Debug)]
pub struct Cluster {
    /// The first three start as the primaries, and node `i` in the shard of node `i % 3`.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Takes over 2 s, for which a new primary refuses writes.
    pub fn start(replicas_per_shard: usize) -> Self {
        Self::start_with(replicas_per_shard, &Options::default())
    }

    /// A node is declared dead after 2 s, unless `options` sets `cluster-node-timeout`.
    pub fn start_with(replicas_per_shard: usize, options: &Options) -> Self {
        let mut options = options.clone();
        let config = "cluster-enabled yes\ncluster-node-timeout 2000\n\
                      cluster-replica-validity-factor 0\ncluster-allow-replica-migration no";
        options.config.insert(0, config.to_owned());
        let count = SHARDS * (1 + replicas_per_shard);
        let nodes: Vec<_> = (0..count).map(|_| Server::start_with(&options)).collect();

        for (index, node) in nodes.iter().enumerate() {
            node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
            if index < SHARDS {
                node.run(("CLUSTER", "ADDSLOTS", first_slots(index)));
            }
            for peer in &nodes[..index] {
                node.run(("CLUSTER", "MEET", "127.0.0.1", peer.port()));
            }
        }
        for (index, replica) in nodes.iter().enumerate().skip(SHARDS) {
            let primary = id(&nodes[index % SHARDS]);
            eventually_blocking("the replica meets its primary", || {
                let following = replica.try_query::<()>(("CLUSTER", "REPLICATE", &primary));
                following.is_ok()
            });
        }
        let cluster = Self { nodes };
        cluster.await_settled();
        cluster
    }

    pub fn url(&self) -> String {
        let scheme = self.nodes[0].scheme();
        format!("{scheme}+cluster://{}", host_list(&self.nodes[..SHARDS]))
    }

    /// The live nodes that are primaries now.
    pub fn primaries(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_primary())
    }

    /// The slot of a whole key, prefix included.
    pub fn slot(&self, key: &str) -> u16 {
        self.live_node().query(("CLUSTER", "KEYSLOT", key))
    }

    /// The primary that has a whole key, prefix included.
    pub fn owner(&self, key: &str) -> &Server {
        self.slot_owner(self.slot(key))
    }

    /// The primary that has the slot, in the eyes of the first live node.
    pub fn slot_owner(&self, slot: u16) -> &Server {
        let view = view(self.live_node());
        let owner = view.iter().find(|member| member.has(slot));
        self.node_on(owner.expect("the slot is assigned").port)
    }

    pub fn replicas_of(&self, primary: &Server) -> Vec<&Server> {
        let view = view(self.live_node());
        let primary = view.iter().find(|member| member.port == primary.port());
        let id = &primary.expect("the node is a member").id;
        let replicas = view.iter().filter(|member| member.follows == *id);
        replicas.map(|member| self.node_on(member.port)).collect()
    }

    /// Moves a slot and its keys to another primary, as resharding does.
    pub fn move_slot(&self, slot: u16, to: &Server) {
        self.begin_move(slot, to);
        self.move_keys(slot, to);
        self.finish_move(slot, to);
    }

    /// From here on, the slot's owner answers `ASK` for keys that it lacks.
    pub fn begin_move(&self, slot: u16, to: &Server) {
        let from = self.slot_owner(slot);
        to.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from)));
        from.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to)));
    }

    pub fn move_keys(&self, slot: u16, to: &Server) {
        let from = self.slot_owner(slot);
        eventually_blocking("the slot is empty", || {
            let keys: Vec<Vec<u8>> = from.query(("CLUSTER", "GETKEYSINSLOT", slot, 1000));
            if !keys.is_empty() {
                let target = ("127.0.0.1", to.port(), "", 0, 10_000);
                from.run((
                    "MIGRATE",
                    target,
                    ("AUTH2", "admin", "admin"),
                    "KEYS",
                    &keys,
                ));
            }
            keys.is_empty()
        });
    }

    pub fn finish_move(&self, slot: u16, to: &Server) {
        let assign = ("CLUSTER", "SETSLOT", slot, "NODE", id(to));
        to.run(&assign);
        for primary in self.primaries() {
            primary.run(&assign);
        }
        eventually_blocking("every node knows the slot's new owner", || {
            self.live_nodes().all(|node| {
                let mut view = view(node).into_iter();
                view.any(|member| member.port == to.port() && member.has(slot))
            })
        });
    }

    /// Has a replica of `primary` take over in good order, and returns it once it has.
    pub fn fail_over(&self, primary: &Server) -> &Server {
        let replica = self.replicas_of(primary)[0];
        replica.run(("CLUSTER", "FAILOVER"));
        eventually_blocking("the replica takes over", || replica.is_primary());
        replica
    }

    /// Waits until all nodes agree on a healthy cluster whose replicas are in step.
    pub fn await_settled(&self) {
        eventually_blocking("the cluster settles", || {
            let first = view(&self.nodes[0]);
            let primaries = first.iter().filter(|member| member.follows == "-");
            first.len() == self.nodes.len()
                && primaries.count() == SHARDS
                && first.iter().all(|member| member.healthy)
                && self.nodes.iter().all(|node| {
                    let info: String = node.query(("CLUSTER", "INFO"));
                    info.contains("cluster_state:ok") && view(node) == first
                })
        });
        for primary in self.primaries() {
            primary.await_replicas(self.nodes.len() / SHARDS - 1);
        }
    }

    fn live_nodes(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_up())
    }

    fn live_node(&self) -> &Server {
        self.live_nodes().next().expect("a node is up")
    }

    fn node_on(&self, port: u16) -> &Server {
        let node = self.nodes.iter().find(|node| node.port() == port);
        node.expect("the member is one of the nodes")
    }
}

fn first_slots(shard: usize) -> Vec<usize> {
    (shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS).collect()
}

fn id(node: &Server) -> String {
    node.query(("CLUSTER", "MYID"))
}

/// A line of `CLUSTER NODES`.
#[derive(PartialEq, Eq)]
struct Member {
    id: String,
    port: u16,
    healthy: bool,
    follows: String,
    slots: Vec<(u16, u16)>,
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        // From Redis 7.2 the port before the `@` is the plain one, which is 0 under TLS.
        let bus_port: u16 = fields[1].split(['@', ',']).nth(1)?.parse().ok()?;
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            first.parse().ok().zip(last.parse().ok())
        };
        Some(Self {
            id: fields[0].to_owned(),
            port: bus_port.checked_sub(CLUSTER_BUS_OFFSET)?,
            healthy: !fields[2].contains("fail") && !fields[2].contains("handshake"),
            follows: fields[3].to_owned(),
            slots: fields[8..].iter().filter_map(range).collect(),
        })
    }

    fn has(&self, slot: u16) -> bool {
        let mut ranges = self.slots.iter();
        ranges.any(|&(first, last)| (first..=last).contains(&slot))
    }
}

fn view(node: &Server) -> Vec<Member> {
    let text: String = node.query(("CLUSTER", "NODES"));
    let mut members: Vec<_> = text.lines().filter_map(Member::parse).collect();
    members.sort_by_key(|member| member.port);
    members
}

//! Spares a busy cluster the messages for Redisson while no Redisson listens.
//!
//! A node cannot see the subscribers of the others, so a release publishes on the cluster's bus,
//! which costs every node more than the release itself. Instead, a busy client releases in silence
//! and then asks each node for its listeners. Redisson tries once more after it has subscribed, so
//! any waiter that missed a silent release is among them, and is woken then.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::Pipeline;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::topology::{Address, Hotline, Info, Topology, parse};
use crate::background;

/// With this many operations under way, a census costs a node less than the messages that it saves.
const BUSY: usize = 32;

/// The most that a census adds to a Redisson waiter's wait, beyond its own round trips.
const CENSUS_GAP: Duration = Duration::from_millis(50);

/// For how long a census that found nobody allows silence.
const SILENT_FOR: Duration = Duration::from_secs(1);

/// For how long releases publish after a census that found a listener, or could not tell.
const LOUD_FOR: Duration = Duration::from_secs(60);

/// A node goes through all of its channels to answer, so one with more is seldom asked.
const MOST_CHANNELS: u64 = 2000;

pub(super) struct Audience {
    census: Arc<Census>,
    /// Starts the task that takes the census. It outlives this by those that are still owed.
    requests: OnceLock<mpsc::Sender<()>>,
}

struct Census {
    topology: Arc<Topology>,
    /// Matches Redisson's channels for the client's locks.
    pattern: Vec<u8>,
    latest: Mutex<Option<Finding>>,
}

#[derive(Clone, Copy)]
struct Finding {
    is_absent: bool,
    stands_until: Instant,
}

impl Audience {
    pub fn new(topology: Arc<Topology>, pattern: Vec<u8>) -> Self {
        Self {
            census: Arc::new(Census {
                topology,
                pattern,
                latest: Mutex::default(),
            }),
            requests: OnceLock::new(),
        }
    }

    /// Whether releases may be silent under this load. [`catch_up`](Self::catch_up) must follow them.
    pub fn allows_silence(&self, load: usize) -> bool {
        if load < BUSY {
            return false;
        }
        let finding = self.census.standing();
        if finding.is_none() {
            self.catch_up();
        }
        finding.is_some_and(|finding| finding.is_absent)
    }

    /// Has whoever listens by now woken soon.
    pub fn catch_up(&self) {
        let requests = self.requests.get_or_init(|| {
            let (sender, receiver) = mpsc::channel(1);
            background::handle().spawn(Arc::clone(&self.census).run(receiver));
            sender
        });
        // A request that is still waiting serves as well.
        let _ = requests.try_send(());
    }
}

impl Census {
    fn standing(&self) -> Option<Finding> {
        (*self.latest.lock()).filter(|finding| Instant::now() < finding.stands_until)
    }

    async fn run(self: Arc<Self>, mut requests: mpsc::Receiver<()>) {
        let mut lines: HashMap<Address, Hotline> = HashMap::default();
        while requests.recv().await.is_some() {
            let members = self.topology.routes.members();
            lines.retain(|address, _| members.contains(address));
            for address in members {
                (lines.entry(address.clone()))
                    .or_insert_with(|| Hotline::new(address, &self.topology.connector));
            }
            let visits = lines.values_mut().map(async |line| {
                // A connection that has lain idle may turn out to be dead.
                match self.wake_listeners(line).await {
                    None => self.wake_listeners(line).await,
                    woken => woken,
                }
            });
            let woken = join_all(visits).await;
            // No node is known until the first lookup has ended.
            if !woken.is_empty() {
                self.record(woken.iter().all(|&woken| woken == Some(0)));
            }
            sleep(CENSUS_GAP).await;
        }
    }

    fn record(&self, is_absent: bool) {
        let was_present = self.standing().is_some_and(|finding| !finding.is_absent);
        if !(is_absent && was_present) {
            let period = if is_absent { SILENT_FOR } else { LOUD_FOR };
            *self.latest.lock() = Some(Finding {
                is_absent,
                stands_until: Instant::now() + period,
            });
        }
    }

    /// Returns how many of Redisson's channels have listeners at one node, if it can tell.
    async fn wake_listeners(&self, line: &mut Hotline) -> Option<usize> {
        let [stats] = line
            .ask([redis::cmd("INFO").arg("stats").take()])
            .await
            .ok()?;
        let stats = Info::from_reply(stats).ok()??;
        let mut wake_ups = Pipeline::new();
        let mut is_crowded = false;
        for (count, list, publish) in [
            ("pubsub_channels", "CHANNELS", "PUBLISH"),
            ("pubsubshard_channels", "SHARDCHANNELS", "SPUBLISH"),
        ] {
            // Redis 6.2 has no sharded channels.
            let count: u64 = stats.field(count).unwrap_or("0").parse().ok()?;
            is_crowded |= count > MOST_CHANNELS;
            if count == 0 {
                continue;
            }
            let list = redis::cmd("PUBSUB").arg(list).arg(&self.pattern).take();
            let [channels] = line.ask([list]).await.ok()?;
            for channel in parse::<Vec<Vec<u8>>>(channels).ok()? {
                wake_ups.cmd(publish).arg(channel).arg(0);
            }
        }
        if !wake_ups.is_empty() {
            line.ask_all(&wake_ups).await.ok()?;
        }
        (!is_crowded).then_some(wake_ups.len())
    }
}

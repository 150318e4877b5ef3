//! The rows on Redis.

use std::time::Duration;

use super::Against::{self, BestPeer};
use super::Measure::{self, Rate, ServerCpu, WaitP99};
use super::Topology::{self, Cluster, Quorum, Replica, Single};
use super::{CORE, Contender, Row, Target, Traffic, Work};

pub(super) const HOT: Work = Work::hot(4, 16);
pub(super) const MANY: Work = Work::cold(256);
const LONG_KEYS: Work = Work {
    key_bytes: 4096,
    ..MANY
};
/// The body sleeps, or the number of cores would limit how many readers are inside at once.
const READ_HEAVY: Work = Work {
    kind: "read-write",
    write_every: 100,
    sleeps: true,
    ..HOT
};
/// The hottest key gets 370 calls a second. One that is held for the body and a round trip can
/// serve about 450.
pub const STEADY: Work = steady(0.8);
/// The hottest key gets 200 calls a second, at which polling costs little.
const MILD: Work = steady(0.7);

/// Two rates that are equal measure this far apart.
pub(super) const LEVEL: f64 = 0.95;
/// Ten times the tasks may cost this much of the rate, as they no longer fit the processor's cache.
const SCALES: f64 = 0.8;

const fn steady(skew: f64) -> Work {
    Work {
        processes: 4,
        traffic: Some(Traffic {
            calls_a_second: 10_000.0,
            keys: 10_000,
            skew,
            seed: 0,
        }),
        body: Duration::from_millis(1),
        sleeps: true,
        ..Work::cold(0)
    }
}

pub fn rows() -> Vec<Row> {
    let mut rows = core();
    rows.extend(topologies());
    rows.extend(kinds());
    rows.extend(usage());
    rows.extend(scale());
    rows
}

fn core() -> Vec<Row> {
    let on = |topology, name, title, work| {
        Row::new(CORE, name, title)
            .rounds(5)
            .among_peers(topology, work)
    };
    let row = |name, title, work| on(Single, name, title, work);
    let many = |name, title, work| {
        row(name, title, work)
            .rounds(9)
            .target(Rate, BestPeer, 2.0)
            .target(ServerCpu, BestPeer, 0.85)
    };
    let many_on = |topology, name, title| {
        on(topology, name, title, MANY)
            .rounds(7)
            .target(Rate, BestPeer, 1.5)
    };
    let read_heavy = "Hot key, 1 write in 100, 4 processes of 16 tasks";
    let arrivals = "10,000 arrivals a second, skewed keys, 1 ms body";
    vec![
        row("hot", "Hot key, 4 processes of 16 tasks", HOT)
            .delayed()
            .target(Rate, BestPeer, 5.9)
            .target(WaitP99, BestPeer, 0.09),
        many("many", "Many keys, 256 tasks", MANY),
        many("many-1ms", "Many keys, 2,048 tasks", Work::cold(2048)).delayed(),
        row("one", "One task", Work::cold(1)).target(Rate, BestPeer, LEVEL),
        many_on(
            Cluster,
            "cluster-many",
            "Cluster of 3: many keys, 256 tasks",
        )
        .with("ours, with `wake_redisson(false)`", "no-redisson", MANY)
        .target(Rate, BestPeer, 1.5),
        many_on(Quorum, "quorum-many", "Quorum of 3: many keys, 256 tasks"),
        row("long-keys", "Keys of 4 KiB, 256 tasks", LONG_KEYS).target(Rate, BestPeer, 1.0),
        Row::new(CORE, "sync", "Sync functions on 64 threads")
            .rounds(7)
            .with("ours, on 64 async tasks", "attribute", Work::cold(64))
            .with("ours", "sync", Work::cold(64))
            .target(
                Rate,
                Against::Contender("ours, on 64 async tasks".into()),
                0.8,
            ),
        row("relay", "Relay, 8 processes of 1 task", Work::hot(8, 1))
            .delayed()
            .target(Rate, BestPeer, 1.0),
        row("read-heavy", read_heavy, READ_HEAVY)
            .rounds(15)
            .delayed()
            .target(Rate, BestPeer, 10.0),
        row("steady", arrivals, STEADY)
            .rounds(15)
            .delayed()
            .target(WaitP99, BestPeer, 0.2),
    ]
}

fn topologies() -> Vec<Row> {
    let row = |topology: Topology, name, title, work| {
        let name = format!("{}-{name}", topology.name());
        Row::new("topologies", &name, title).among_peers(topology, work)
    };
    let hot = |topology, title| {
        row(topology, "hot", title, HOT)
            .delayed()
            .target(Rate, BestPeer, 3.0)
    };
    vec![
        hot(Cluster, "Cluster of 3: hot key"),
        hot(Quorum, "Quorum of 3: hot key"),
        row(Replica, "many", "One replica: many keys, 256 tasks", MANY)
            .rounds(7)
            .target(Rate, BestPeer, 1.0),
        hot(Replica, "One replica: hot key"),
    ]
}

fn kinds() -> impl Iterator<Item = Row> {
    let kinds = [
        ("multi", "Two keys", 1, None),
        ("read-write", "Read-write, 1 write in 5", 5, None),
        ("semaphore", "Semaphore of 4", 0, Some(4)),
        ("fair", "Fair", 1, None),
    ];
    kinds
        .into_iter()
        .flat_map(|(kind, title, write_every, places)| {
            let row = |name, what, work, bound| {
                let work = Work {
                    kind,
                    write_every,
                    places,
                    ..work
                };
                Row::new(
                    "kinds",
                    &format!("{kind}-{name}"),
                    &format!("{title}: {what}"),
                )
                .among_peers(Single, work)
                .target(Rate, BestPeer, bound)
            };
            let mut one = row("one", "one task", Work::cold(1), LEVEL).rounds(9);
            // A lone semaphore has no target: a path of its own would be a second copy of logic.
            one.targets.retain(|_| places.is_none());
            [
                one,
                row("many", "64 tasks, uncontended", Work::cold(64), 2.0),
                row("hot", "64 tasks, contended", HOT, 2.0)
                    .rounds(5)
                    .delayed(),
            ]
        })
}

fn usage() -> Vec<Row> {
    let row = |name: &str, title: &str| Row::new("usage", name, title);
    let apis = |name, title, work| {
        row(name, title)
            .with("attribute", "attribute", work)
            .with("guard", "guard", work)
            .with("attribute, re-entered once", "re-entry", work)
            .with("sync function, on threads", "sync", work)
    };
    let one = Work::cold(1);
    let mix = Work {
        processes: 2,
        hot_every: 10,
        ..Work::cold(64)
    };
    vec![
        row("one-1ms", "One task")
            .rounds(5)
            .among_peers(Single, one)
            .delayed()
            .target(Rate, BestPeer, LEVEL)
            .with("ours, release = background", "background", one)
            .target(Rate, BestPeer, 1.8),
        row("metrics", "Metrics: many keys, 256 tasks")
            .with("no recorder", "attribute", MANY)
            .with("Prometheus recorder", "metrics", MANY),
        apis("api-one", "Each API: one task", one),
        apis("api-many", "Each API: 64 tasks", Work::cold(64)),
        row(
            "steady-mild",
            "10,000 arrivals a second, milder skew, 1 ms body",
        )
        .among_peers(Single, MILD)
        .delayed(),
        row("mix", "1 call in 10 on a hot key, 2 processes of 64 tasks")
            .beside(&["rueidislock", "rslock"], mix)
            .delayed(),
    ]
}

fn scale() -> Vec<Row> {
    let tenfold = |name, title, sizes: &[Work]| {
        let mut row = Row::new("scale", name, title);
        let mut smaller = None;
        for work in sizes {
            let name = format!("ours, {} x {} tasks", work.processes, work.tasks);
            row = row.with(&name, "attribute", *work);
            if let Some(smaller) = smaller.replace(name) {
                row = row.target(Rate, Against::Contender(smaller), SCALES);
            }
        }
        row
    };
    let tasks = [1, 20, 200, 2000, 20_000].map(Work::cold);
    let relays = [Work::hot(8, 1), Work::hot(80, 1)];
    vec![
        tenfold("tasks", "Many keys, 1 to 20,000 tasks", &tasks),
        tenfold(
            "many-10x",
            "Many keys, tenfold",
            &[2048, 20_480].map(Work::cold),
        )
        .delayed(),
        tenfold("hot-10x", "Hot key, tenfold", &[HOT, Work::hot(4, 160)]).delayed(),
        tenfold("relay-10x", "Relay, tenfold", &relays).delayed(),
    ]
}

impl Row {
    pub(super) fn new(group: &'static str, name: &str, title: &str) -> Self {
        Self {
            name: name.to_owned(),
            group,
            title: title.to_owned(),
            topology: Single,
            delayed: false,
            rounds: 3,
            contenders: Vec::new(),
            targets: Vec::new(),
        }
    }

    pub fn is_bound_by_processor(&self) -> bool {
        let mut contenders = self.contenders.iter();
        self.topology != Topology::Postgres && contenders.all(|it| !it.work.is_contended())
    }

    pub(super) fn delayed(mut self) -> Self {
        self.delayed = true;
        self.title += ", 1 ms";
        self
    }

    pub(super) fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    pub(super) fn among_peers(mut self, topology: Topology, work: Work) -> Self {
        self.topology = topology;
        self.contenders = Contender::all(topology, work);
        self
    }

    fn beside(self, libraries: &[&'static str], work: Work) -> Self {
        let mut row = self.with("ours", "attribute", work);
        let others = libraries.iter().map(|name| Contender::other(name, work));
        row.contenders.extend(others);
        row
    }

    /// Adds a way to use our library, which the targets that follow are about.
    fn with(mut self, name: &str, api: &'static str, work: Work) -> Self {
        self.contenders.push(Contender::ours(name, api, work));
        self
    }

    pub(super) fn target(mut self, measure: Measure, against: Against, bound: f64) -> Self {
        let ours = self.contenders.iter().filter(|c| c.library == "ours");
        let subject = ours.map(|c| c.name.clone()).next_back();
        self.targets.push(Target {
            subject: subject.unwrap_or_default(),
            measure,
            against,
            bound,
        });
        self
    }
}

//! Gives a server and the memory store the same seeded requests, and compares their answers.
//!
//! `STORE_SEEDS=1000..3000` chooses the seeds.

use std::fmt::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_tests::PATIENCE;
use lock_tests::locks::ms;

use super::backend::{Backend, Client};
use crate::store::{
    Acquisition, Attempt, Details, Key, Kind, Release, Renewal, SharedStore, Takeover, TicketFate,
    Verdict,
};

/// Time moves on in ticks. Every lifetime, including those of a place in the queue and a tombstone,
/// ends at least [`MOST_DRIFT`] away from a tick.
const TICK: Duration = ms(600);
const LEASES: [Duration; 4] = [ms(400), ms(1000), ms(2200), ms(30_400)];
const DONE_FOR: [Duration; 2] = [ms(1040), ms(2840)];

/// A server's own clock runs too, so it is set back whenever it has run for this long.
const REWIND_AFTER: Duration = ms(30);

/// After a longer stall, things may expire at the wrong tick, and a difference proves nothing.
const MOST_DRIFT: Duration = ms(150);

const KINDS: [Kind; 6] = [
    Kind::Mutex,
    Kind::Read,
    Kind::Write,
    Kind::Semaphore(1),
    Kind::Semaphore(2),
    Kind::Semaphore(3),
];
const CLIENTS: usize = 2;
const STEPS: usize = 100;

#[derive(Clone, Debug)]
enum Step {
    /// With the index of the client that sends it.
    Attempt(usize, Attempt),
    Renew(usize, Renewal),
    /// A renewal with a `min_stamp` far above the store's stamps.
    Raise(usize, Renewal),
    Release(usize, Release),
    Inspect,
    ForceFirstHolder,
    ClearDone,
    Pass(Duration),
}

fn generate(seed: u64, key: &str) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    // With few kinds in a run, holders often share the lock.
    let kinds: Vec<_> = (0..rng.usize(1..4))
        .map(|_| pick(&mut rng, &KINDS))
        .collect();
    let (mut acquisitions, mut steps) = (Vec::new(), Vec::new());
    let mut takeovers = Vec::new();
    while steps.len() < STEPS {
        let is_new = acquisitions.is_empty() || rng.u8(..5) == 0;
        if is_new {
            let acquisition = Acquisition {
                id: acquisitions.len() as u64,
                label: rng
                    .bool()
                    .then(|| format!("own:{}", acquisitions.len()).into()),
                ..Acquisition::fresh(key, pick(&mut rng, &kinds))
            };
            let client = rng.usize(..CLIENTS);
            let may_replace = |((_, other), how): &(&(usize, Acquisition), &Option<Takeover>)| {
                other.kind == acquisition.kind && !matches!(how, Some(Takeover::Resume(_)))
            };
            let earlier = acquisitions
                .iter()
                .zip(&takeovers)
                .rev()
                .filter(may_replace)
                .nth(rng.usize(..2));
            let earlier = earlier.filter(|_| acquisition.kind.is_exclusive() && rng.bool());
            let takeover = earlier.map(|((client, earlier), _)| {
                let how = pick(
                    &mut rng,
                    &[Takeover::HandOver as fn(_) -> _, Takeover::Resume],
                );
                how((*client as u64 + 1, earlier.id))
            });
            takeovers.push(takeover);
            acquisitions.push((client, acquisition));
        }
        let recent = acquisitions
            .len()
            .saturating_sub(if is_new { 1 } else { 5 });
        let (client, acquisition) = pick(&mut rng, &acquisitions[recent..]);
        let takeover = takeovers[usize::try_from(acquisition.id).unwrap()];
        let ttl = pick(&mut rng, &LEASES);
        let step = match if is_new { 0 } else { rng.u8(..100) } {
            0..22 => {
                let mut attempt = acquisition.attempt(ttl);
                attempt.takeover = takeover;
                attempt.queue = takeover.is_none() && rng.u8(..4) > 0;
                attempt.unless_done = takeover.is_none() && rng.u8(..4) == 0;
                attempt.others_waiting = rng.usize(..3);
                Step::Attempt(client, attempt)
            }
            22..30 => Step::Renew(client, acquisition.renewal(ttl)),
            30..36 => {
                let mut check = acquisition.check();
                check.details = rng.bool().then(|| Details {
                    held_for: ttl,
                    token: rng.i64(1..),
                    site: std::panic::Location::caller(),
                });
                Step::Renew(client, check)
            }
            36..40 => Step::Raise(client, acquisition.renewal(ttl * rng.u32(..2))),
            40..60 => {
                let mut release = acquisition.release();
                release.tombstone = rng.u8(..4) == 0;
                release.is_brief = rng.bool();
                release.done_for = (rng.u8(..5) == 0).then(|| pick(&mut rng, &DONE_FOR));
                match takeover {
                    Some(Takeover::Resume(_)) if rng.bool() => {
                        (release.ticket, release.done_for) = (Some(TicketFate::Restore), None);
                    }
                    _ => release.value = rng.bool().then(|| acquisition.id.to_string().into()),
                }
                Step::Release(client, release)
            }
            // A repeat, or a request that arrives late.
            60..74 => pick(&mut rng, &steps),
            74..84 => Step::Inspect,
            84..86 => Step::ForceFirstHolder,
            86..89 => Step::ClearDone,
            89..98 => Step::Pass(TICK),
            _ => Step::Pass(TICK * rng.u32(2..20)),
        };
        steps.push(step);
    }
    steps.push(Step::Inspect);
    steps
}

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// One of the two stores.
struct Side {
    clients: [Client; CLIENTS],
    /// Every later grant must carry a higher stamp.
    highest_stamp: u64,
    backend: Backend,
}

impl Side {
    fn new(backend: Backend) -> Self {
        Self {
            clients: [backend.client(1), backend.client(2)],
            highest_stamp: 0,
            backend,
        }
    }

    /// Returns the answer, without what may differ between stores.
    fn take(&mut self, step: Step, key: &Key) -> String {
        let operator = &self.clients[0];
        let inspect = || operator.send(|store: &SharedStore| store.inspect(key.clone()));
        match step {
            Step::Attempt(client, attempt) => self.attempt(client, attempt),
            Step::Renew(client, renewal) => self.clients[client].send(renewal).to_string(),
            Step::Raise(client, mut renewal) => {
                let min_stamp = self.highest_stamp + 60_000_000;
                renewal.min_stamp = Some(min_stamp);
                let is_held = self.clients[client].send(renewal);
                if is_held {
                    self.highest_stamp = min_stamp;
                }
                is_held.to_string()
            }
            Step::Release(client, release) => self.clients[client].send(release).to_string(),
            Step::Inspect => {
                let lock = inspect().map(|lock| (lock.holders, lock.waiting));
                let (holders, waiting) = lock.unwrap_or_default();
                let mut holders: Vec<_> = (holders.into_iter())
                    .map(|it| (name(&it.id), it.label))
                    .collect();
                holders.sort();
                format!("{holders:?}, and {waiting} wait")
            }
            Step::ForceFirstHolder => {
                let Some(mut lock) = inspect() else {
                    return "free".to_owned();
                };
                lock.holders.sort_by_key(|holder| name(&holder.id));
                lock.holders.truncate(1);
                let force = |store: &SharedStore| store.force_release(lock);
                operator.send(force).to_string()
            }
            Step::ClearDone => {
                let clear = |store: &SharedStore| store.clear_done(key.clone());
                operator.send(clear).to_string()
            }
            Step::Pass(time) => {
                self.backend.pass(time);
                String::new()
            }
        }
    }

    fn attempt(&mut self, client: usize, attempt: Attempt) -> String {
        match self.clients[client].try_send(attempt) {
            Ok(Verdict::Granted { stamp, .. }) => {
                assert!(stamp > self.highest_stamp, "a stamp did not rise");
                self.highest_stamp = stamp;
                "granted".to_owned()
            }
            Ok(Verdict::Refused(refusal)) if refusal.holder.is_some() => "busy".to_owned(),
            Ok(Verdict::Refused(_)) => "refused with no holder".to_owned(),
            Ok(Verdict::Done(value)) => format!("done with {value:?}"),
            other => panic!("the store answered {other:?}"),
        }
    }
}

/// The client's id and the acquisition's. On Redis a label follows them.
fn name(holder_id: &str) -> String {
    let ids: Vec<_> = holder_id.split(':').take(2).collect();
    ids.join(":")
}

enum Outcome {
    Agreed,
    Stalled,
    /// With the steps up to the first whose answers differ.
    Differed(String),
}

fn run(memory: &mut Side, server: &mut Side, steps: Vec<Step>, key: &Key) -> Outcome {
    let mut log = String::new();
    let (mut rewound_at, mut has_stalled) = (Instant::now(), false);
    for mut step in steps {
        let expected = memory.take(step.clone(), key);
        // For a waiter or a repeat it is never set, and for a lost hold it leaves the store a choice.
        if let Step::Release(_, release) = &mut step {
            release.is_brief &= expected == "true";
        }
        let answer = server.take(step.clone(), key);
        writeln!(log, "{step:?} -> {expected}").unwrap();

        let drift = rewound_at.elapsed();
        has_stalled |= drift > MOST_DRIFT;
        if answer != expected && has_stalled {
            return Outcome::Stalled;
        } else if answer != expected {
            return Outcome::Differed(format!("{log}but the server answered: {answer}"));
        } else if drift > REWIND_AFTER {
            rewound_at += drift;
            server.backend.rewind(drift);
        }
    }
    Outcome::Agreed
}

fn compare(server: Backend, default_seeds: Range<u64>) {
    let (mut memory, mut server) = (Side::new(Backend::memory()), Side::new(server));
    let key = Key::from("key");
    for seed in chosen_seeds().unwrap_or(default_seeds) {
        let start = Instant::now();
        loop {
            // Whatever the last run left expires.
            memory.backend.pass(ms(60_000));
            server.backend.pass(ms(60_000));
            match run(&mut memory, &mut server, generate(seed, &key), &key) {
                Outcome::Agreed => break,
                Outcome::Stalled => {
                    assert!(start.elapsed() < PATIENCE, "seed {seed} keeps stalling");
                }
                Outcome::Differed(log) => panic!("seed {seed}:\n{log}"),
            }
        }
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("STORE_SEEDS").ok()?;
    let parse = || {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?)
    };
    Some(parse().expect("STORE_SEEDS is a range, such as 1000..3000"))
}

#[test]
fn the_scripts_and_the_memory_store_agree() {
    compare(Backend::redis(), 0..100);
}

#[test]
#[ignore = "needs lua5.4, so scripts/test-lua54.sh runs it"]
fn they_agree_under_lua54() {
    compare(Backend::redis_behind(lock_tests::lua54_proxy), 0..20);
}

#[test]
fn postgres_and_the_memory_store_agree() {
    compare(Backend::postgres(), 0..30);
}

#[test]
#[ignore = "scripts/test-postgres.sh runs it"]
fn they_agree_through_pgbouncer() {
    compare(Backend::pgbouncer(), 0..30);
}

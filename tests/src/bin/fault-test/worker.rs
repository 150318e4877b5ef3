//! A process that takes locks, makes token-checked writes, and prints what it saw.

use std::io::{Write as _, stdin, stdout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lock_runtime::{Client, Lease, LockError, LockGuard, LockRequest};
use lock_tests::Access;
use lock_tests::locks::{Ask, ms};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Script};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::bugs::Bug;
use crate::history::{
    Call, DONE_FOR, Event, Hold, LEASE, PLACES, Role, Span, TIMEOUT, Time, Write, now,
};

/// Busy keys, one for each kind of lock. Slots are moved from under them.
pub const CONTENDED_KEYS: [&str; 6] = ["hot", "long", "account:0", "shared", "places", "fair"];

/// Failovers hit the shard of this key.
pub const PROBE_KEY: &str = "{probe}";

/// A lease that some holders overstay on purpose, so that they write and release late.
const OVERSTAYED: Duration = ms(100);

const BEAT_MS: u64 = 125;

/// The protected resource: it takes a write unless it has seen a higher token for one of its keys.
static CHECKED_WRITE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("checked_write.lua")));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub worker: usize,
    pub seed: u64,
    pub access: Access,
    pub resource_url: String,
    /// One task for each entry.
    pub tasks: Vec<Role>,
    /// The longest pause between a task's calls.
    pub think: Duration,
    pub bug: Option<Bug>,
}

struct Worker {
    settings: Settings,
    client: Client,
    resource: MultiplexedConnection,
    /// The faults are over. Leases are now long, so that a missed release leaves its key behind.
    winding_down: AtomicBool,
    finishing: AtomicBool,
}

/// Works until a first line of input, winds down until a second, and exits when the input ends.
#[tokio::main(flavor = "current_thread")]
pub async fn run(settings: Settings) -> Result<()> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let restart_delay = match settings.bug {
        Some(Bug::NoRestartDelay) => Duration::ZERO,
        _ => LEASE,
    };
    let worker = Arc::new(Worker {
        client: settings
            .access
            .builder()
            .restart_delay(restart_delay)
            .build()?,
        resource: redis::Client::open(&*settings.resource_url)?
            .get_multiplexed_async_connection_with_config(&patient)
            .await?,
        winding_down: AtomicBool::new(false),
        finishing: AtomicBool::new(false),
        settings,
    });
    let steered = Arc::clone(&worker);
    let input = tokio::task::spawn_blocking(move || {
        let mut lines = stdin().lines();
        for flag in [&steered.winding_down, &steered.finishing] {
            lines.next();
            flag.store(true, Relaxed);
        }
        lines.count()
    });
    tokio::spawn(report_stalls(worker.settings.worker));

    let mut rng = Rng::with_seed(worker.settings.seed);
    let mut tasks = JoinSet::new();
    for &role in &worker.settings.tasks {
        let (worker, mut rng) = (Arc::clone(&worker), rng.fork());
        tasks.spawn(async move {
            while !worker.finishing.load(Relaxed) {
                worker.call(role, &mut rng).await;
                sleep(worker.pause(role, &mut rng)).await;
            }
        });
    }
    tasks.join_all().await;
    print(&Event::Finished);
    input.await?;
    Ok(())
}

impl Worker {
    async fn call(&self, role: Role, rng: &mut Rng) {
        let keys = keys(role, rng);
        let is_unruly = !matches!(role, Role::Fair | Role::Probe | Role::Once | Role::Long);
        let overstays = is_unruly && rng.u8(..40) == 0;
        let wait = match rng.u8(..10) {
            0 if is_unruly => Duration::ZERO,
            1 if is_unruly => ms(rng.u64(..50)),
            _ => Duration::from_secs(3),
        };
        let lease = if overstays {
            Lease::Fixed(OVERSTAYED)
        } else if self.winding_down.load(Relaxed) {
            Lease::Auto
        } else {
            Lease::Renewed(LEASE)
        };
        let request = self.request(role, &keys).lease(lease);
        let acquire = request.wait(wait).acquire();

        let (start, mut queued) = (now(), None);
        if self.has(Bug::IgnoredWait) && wait.is_zero() {
            sleep(TIMEOUT + LEASE).await;
        }
        let outcome = if is_unruly && rng.u8(..20) == 0 {
            match timeout(ms(rng.u64(..5)), acquire).await {
                Ok(outcome) => outcome,
                Err(_cancelled) => return,
            }
        } else {
            tokio::select! {
                biased;
                outcome = acquire => outcome,
                never = self.note_arrival(&keys[0], start, &mut queued), if role == Role::Fair => never,
            }
        };
        let waited = Span { start, end: now() };
        let was_done = matches!(outcome, Err(LockError::Done { .. }));
        let hold = match outcome {
            Ok(guard) if overstays => self.hold(role, &keys, guard, OVERSTAYED * 2, rng).await,
            Ok(guard) => self.hold(role, &keys, guard, work(role, rng), rng).await,
            Err(LockError::Done { .. }) => None,
            Err(error) if error.is_retryable() => None,
            Err(error) => panic!("no fault explains this: {error}"),
        };
        print(&Event::Call(Call {
            worker: self.settings.worker,
            role,
            keys,
            wait,
            waited,
            queued,
            hold,
            was_done,
        }));
    }

    fn pause(&self, role: Role, rng: &mut Rng) -> Duration {
        match role {
            // These all start on one beat, so that their requests travel in batches.
            Role::Cold => ms(BEAT_MS - u64::from(now().subsec_millis()) % BEAT_MS),
            Role::Probe | Role::Once => ms(rng.u64(..40)),
            _ => self.settings.think.mul_f64(rng.f64()),
        }
    }

    fn request(&self, role: Role, keys: &[String]) -> LockRequest {
        let request = match keys {
            [key] => self.client.lock(key),
            _ => self.client.lock_all(keys),
        };
        match role {
            Role::Read => request.read(),
            Role::Write if self.has(Bug::WriterOnlyReads) => request.read(),
            Role::Write => request.write(),
            Role::Semaphore if self.has(Bug::ExtraPlace) => request.max_holders(PLACES + 1),
            Role::Semaphore => request.max_holders(PLACES),
            Role::Fair if !self.has(Bug::UnfairQueue) => request.fair(),
            Role::Once => request.done_for(DONE_FOR),
            _ => request,
        }
    }

    /// Notes a time by which the request that was just made, after `start`, has reached the server.
    ///
    /// It is listed as waiting once its first attempt has ended, and a second attempt's refusal shows
    /// that the server is answering. That alone would prove nothing, since the second overtakes a
    /// first that has to be sent again, as after `NOSCRIPT`.
    async fn note_arrival<T>(&self, key: &str, start: Time, queued: &mut Option<Time>) -> T {
        let made = start..=now();
        let is_listed = || {
            let (now, waits) = (now(), self.client.snapshot().waits);
            let mut beginnings = waits.iter().map(|it| now.saturating_sub(it.waiting_for));
            beginnings.any(|beginning| made.contains(&beginning))
        };
        while !is_listed() {
            sleep(ms(2)).await;
        }
        let second = self.client.lock(key).fair().attempt().await.map(drop);
        if let Err(LockError::Busy { .. }) = second {
            *queued = Some(now());
        }
        std::future::pending().await
    }

    /// The body ignores a loss and writes anyway, as a process does that was paused after its check.
    async fn hold(
        &self,
        role: Role,
        keys: &[String],
        guard: LockGuard,
        work: Duration,
        rng: &mut Rng,
    ) -> Option<Hold> {
        // The clock is read first, so that a pause in between can only understate the time.
        let vouched_until = || {
            let (now, remaining) = (now(), guard.remaining());
            (!remaining.is_zero()).then(|| now + remaining)
        };
        let start = now();
        let mut vouched = vouched_until()?;
        while let Some(left) = (start + work).checked_sub(now()) {
            sleep(left.min(ms(50))).await;
            vouched = vouched_until().unwrap_or(vouched);
        }
        let token = self.token(&guard);
        let writes = role.room() == 1 && !matches!(role, Role::Probe | Role::Once);
        let write = if writes {
            Some(self.write(keys, token).await)
        } else {
            None
        };
        let end = now();

        let mut completion = None;
        if role == Role::Once && rng.bool() {
            let outcome = if self.has(Bug::NoDoneMarker) {
                guard.release().await
            } else {
                guard.complete().await
            };
            let (start, end) = (end, now());
            completion = outcome.is_ok().then_some(Span { start, end });
        } else if role == Role::Fair && self.has(Bug::LeakedGuard) {
            std::mem::forget(guard);
        } else if rng.u8(..4) > 0 {
            let _maybe_lost = guard.release().await;
        }
        let end = end.min(vouched);
        Some(Hold {
            token,
            certain: Span { start, end },
            write,
            completion,
        })
    }

    fn token(&self, guard: &LockGuard) -> i64 {
        if self.has(Bug::TokenFromClientClock) {
            let skew = LEASE * u32::try_from(self.settings.worker).expect("workers are few");
            return (now() + skew).as_micros().try_into().expect("it fits");
        }
        guard.token()
    }

    async fn write(&self, keys: &[String], token: i64) -> Write {
        let token = if self.has(Bug::UncheckedWrite) {
            0
        } else {
            token
        };
        let mut call = CHECKED_WRITE.key(keys);
        let call = call.arg(format!("{token:020}"));
        let number: Option<u64> = call
            .invoke_async(&mut self.resource.clone())
            .await
            .expect("no fault hits the resource");
        number.map_or(Write::Rejected, Write::Accepted)
    }

    fn has(&self, bug: Bug) -> bool {
        self.settings.bug == Some(bug)
    }
}

fn keys(role: Role, rng: &mut Rng) -> Vec<String> {
    let [hot, long, _, shared, places, fair] = CONTENDED_KEYS.map(String::from);
    let key = match role {
        Role::Hot => hot,
        Role::Cold => format!("cold:{}", rng.u16(..10_000)),
        Role::Long => long,
        Role::Transfer => {
            let mut keys: Vec<_> = (0..4).map(|n| format!("account:{n}")).collect();
            rng.shuffle(&mut keys);
            keys.truncate(rng.usize(1..=3));
            return keys;
        }
        Role::Read | Role::Write => shared,
        Role::Semaphore => places,
        Role::Fair => fair,
        Role::Once => format!("job:{}", now().as_millis() / 200),
        Role::Probe => format!("{PROBE_KEY}{}", rng.u64(..)),
    };
    vec![key]
}

fn work(role: Role, rng: &mut Rng) -> Duration {
    match role {
        Role::Cold | Role::Probe => Duration::ZERO,
        Role::Long => LEASE.mul_f64(1.2 * rng.f64().powi(2)),
        Role::Read | Role::Semaphore if rng.u8(..200) == 0 => LEASE / 2,
        Role::Fair | Role::Semaphore | Role::Read => ms(rng.u64(2..15)),
        _ => ms(rng.u64(..3)),
    }
}

async fn report_stalls(worker: usize) {
    let mut start = now();
    loop {
        sleep(ms(20)).await;
        let span = Span { start, end: now() };
        if span.length() > ms(150) {
            print(&Event::Stall(worker, span));
        }
        start = span.end;
    }
}

/// One write for each line, so that a kill leaves no half of one.
fn print(event: &Event) {
    let line = serde_json::to_string(event).expect("an event is plain data") + "\n";
    let written = stdout().write_all(line.as_bytes());
    written.expect("the driver is listening");
}

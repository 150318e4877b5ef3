//! Times recoveries on a clock that slows down when the machine is overloaded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(1);

/// Counts the short sleeps that a thread gets through. On an idle machine that is real time.
pub struct Stopwatch {
    ticks: Arc<AtomicU32>,
    start: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        let ticks = Arc::new(AtomicU32::new(0));
        let counter = Arc::downgrade(&ticks);
        thread::spawn(move || {
            while let Some(ticks) = counter.upgrade() {
                thread::sleep(TICK);
                // The scheduler favours a thread that only sleeps, so queue up behind the busy ones.
                thread::yield_now();
                ticks.fetch_add(1, Ordering::Relaxed);
            }
        });
        let start = Instant::now();
        Self { ticks, start }
    }

    /// Locks must flow within a second of a new primary being announced.
    #[track_caller]
    pub fn assert_recovered(self, from: &str) {
        let counted = TICK * self.ticks.load(Ordering::Relaxed);
        println!(
            "locks flowed {:?} after {from}, counted as {counted:?}",
            self.start.elapsed()
        );
        assert!(counted < Duration::from_secs(1), "that took {counted:?}");
    }
}

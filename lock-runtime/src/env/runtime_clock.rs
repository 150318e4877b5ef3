//! The environment of a `testing::Server`, which follows a runtime's clock, paused or not.
//!
//! Its tasks run on that runtime, so that a paused clock cannot jump past their work. A test may
//! block the runtime or drop it, and then another thread stands in.
//!
//! A wake-up from that thread takes two steps: the task is marked as woken, and then it is queued.
//! In between the runtime looks idle, and a paused clock would jump. So the stand-in acts only under
//! a mutex which the runtime is bound to wait for first.

use std::future::{pending, poll_fn};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Env, Mutex, SharedEnv, background};
use crate::rules::time::Moment;

/// A runtime that has not polled a new task for this long is taken to be blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(10);

/// Not the watchdog's thread, whose real locks must not wait for a test's.
static STAND_IN: LazyLock<Handle> = LazyLock::new(|| background::start_runtime("lock-testing"));

#[derive(Clone)]
pub(crate) struct RuntimeClock {
    runtime: Handle,
    start: Instant,
    /// Its last reading, and when the runtime was dropped. Time is real from then on, or a paused
    /// clock would never move again.
    stopped: Arc<OnceLock<(Moment, std::time::Instant)>>,
}

/// Lives in a task that ends only with the runtime.
struct NoteStop(RuntimeClock);

impl Drop for NoteStop {
    fn drop(&mut self) {
        let _ = (self.0.stopped).set((self.0.now(), std::time::Instant::now()));
    }
}

impl RuntimeClock {
    pub fn shared(runtime: Handle) -> SharedEnv {
        let clock = Self {
            start: read_clock(&runtime),
            runtime,
            stopped: Arc::default(),
        };
        let note = NoteStop(clock.clone());
        clock.runtime.spawn(pending::<()>().map(|()| drop(note)));
        Arc::new(clock)
    }
}

fn read_clock(runtime: &Handle) -> Instant {
    let _context = runtime.enter();
    Instant::now()
}

impl Env for RuntimeClock {
    fn now(&self) -> Moment {
        match self.stopped.get() {
            Some((last, stopped_at)) => *last + stopped_at.elapsed(),
            None => Moment::START + (read_clock(&self.runtime) - self.start),
        }
    }

    fn sleep_until(&self, moment: Moment) -> BoxFuture<'static, ()> {
        // A blocking caller may be what keeps a paused clock from moving, so it waits in real time.
        if background::is_blocking() {
            return Box::pin(sleep(moment - self.now()));
        }
        let (clock, instant) = (self.clone(), self.start + (moment - Moment::START));
        let (sender, elapsed) = oneshot::channel::<()>();
        let sender = Arc::new(Mutex::new(Some(sender)));
        let wake = move |()| *sender.lock() = None;
        let on_runtime = async move { sleep_until(instant).await };
        let while_blocked = async move {
            while clock.now() < moment {
                sleep(BLOCKED_AFTER.max(moment - clock.now())).await;
            }
        };
        let mut timers = JoinSet::new();
        timers.spawn_on(on_runtime.map(wake.clone()), &self.runtime);
        timers.spawn_on(while_blocked.map(wake), &STAND_IN);
        Box::pin(elapsed.map(|_| drop(timers)))
    }

    fn spawn(&self, future: BoxFuture<'static, ()>) {
        let task = Arc::new(Mutex::new(Task {
            future: Some(future),
            waker: Waker::noop().clone(),
            runtime_has_run: false,
        }));
        let on_runtime = Arc::clone(&task);
        self.runtime.spawn(poll_fn(move |context| {
            let mut task = on_runtime.lock();
            task.waker.clone_from(context.waker());
            task.runtime_has_run = true;
            task.poll()
        }));
        let runtime = self.runtime.clone();
        STAND_IN.spawn(async move {
            loop {
                sleep(BLOCKED_AFTER).await;
                // The runtime has finished the task, or has been dropped.
                if Arc::strong_count(&task) == 1 {
                    break;
                }
                let mut locked = task.lock();
                if std::mem::take(&mut locked.runtime_has_run) {
                    let task = Arc::clone(&task);
                    runtime.spawn(async move { task.lock().runtime_has_run = true });
                } else if locked.poll().is_ready() {
                    return locked.waker.wake_by_ref();
                }
            }
            let rest = task.lock().future.take();
            if let Some(rest) = rest {
                rest.await;
            }
        });
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}

struct Task {
    future: Option<BoxFuture<'static, ()>>,
    /// The runtime's.
    waker: Waker,
    /// Since the stand-in last looked. While it is false, the runtime has a task queued that sets it.
    runtime_has_run: bool,
}

impl Task {
    fn poll(&mut self) -> Poll<()> {
        if let Some(future) = &mut self.future {
            std::task::ready!(future.as_mut().poll(&mut Context::from_waker(&self.waker)));
        }
        self.future = None;
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::task::Wake;

    use tokio::sync::Notify;
    use tokio::time::{advance, timeout};

    use super::*;

    /// Wakes as a thread does that is interrupted halfway.
    struct SlowWaker {
        has_begun: mpsc::Sender<()>,
        woken: Notify,
    }

    impl Wake for SlowWaker {
        fn wake(self: Arc<Self>) {
            self.has_begun.send(()).unwrap();
            std::thread::sleep(BLOCKED_AFTER * 5);
            self.woken.notify_one();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_paused_clock_waits_for_a_wake_up_from_the_stand_in() {
        let ((has_begun, begun), woken) = (mpsc::channel(), Notify::new());
        let slow = Arc::new(SlowWaker { has_begun, woken });
        let waker = Waker::from(Arc::clone(&slow));
        let mut timer = RuntimeClock::shared(Handle::current()).sleep(BLOCKED_AFTER);
        let first_poll = timer.poll_unpin(&mut Context::from_waker(&waker));
        assert!(first_poll.is_pending());

        // The runtime gets no turn, so the stand-in is first to see that the time has come.
        advance(BLOCKED_AFTER).now_or_never();
        begun.recv().unwrap();
        let woken = timeout(Duration::from_hours(1), slow.woken.notified());
        woken.await.expect("the clock does not jump meanwhile");
    }
}

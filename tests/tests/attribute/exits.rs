//! Whichever way a body ends, what it owns is dropped under the lock, and then the lock is freed.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_runtime::testing::Server;
use lock_runtime::{Client, LockError, distributed_lock};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::support::{Locked, SECOND, settle};

/// Notes each drop, and whether the server had the lock at that moment.
#[derive(Clone)]
struct Log {
    server: Server,
    client: Client,
    drops: Arc<Mutex<Vec<(&'static str, bool)>>>,
}

struct Noisy(&'static str, Log);

impl Drop for Noisy {
    fn drop(&mut self) {
        let is_locked = self.1.is_locked();
        self.1.drops.lock().push((self.0, is_locked));
    }
}

impl Log {
    fn new() -> Self {
        let server = Server::new();
        Self {
            client: server.client(),
            server,
            drops: Arc::default(),
        }
    }

    fn noisy(&self, name: &'static str) -> Noisy {
        Noisy(name, self.clone())
    }

    fn is_locked(&self) -> bool {
        let found = self.server.client().inspect("a").now_or_never();
        found.unwrap().unwrap().is_some()
    }

    async fn assert_dropped_then_freed(&self, exit: Exit) {
        assert_eq!(
            *self.drops.lock(),
            [("local", true), ("argument", true)],
            "{exit:?}"
        );
        settle().await;
        assert!(!self.is_locked(), "{exit:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Exit {
    End,
    Return,
    QuestionMark,
    Panic,
    Cancel,
}

const EXITS: [Exit; 5] = [
    Exit::End,
    Exit::Return,
    Exit::QuestionMark,
    Exit::Panic,
    Exit::Cancel,
];

macro_rules! body {
    ($argument:ident, $exit:ident, $wait:expr) => {{
        let whole = &$argument;
        let _local = whole.1.noisy("local");
        match $exit {
            Exit::End => {}
            Exit::Return => return Ok(()),
            Exit::QuestionMark => Err(LockError::NotInitialized)?,
            Exit::Panic => resume_unwind(Box::new(())),
            Exit::Cancel => $wait,
        }
        Ok(())
    }};
}

#[distributed_lock(key = "a")]
async fn awaited(argument: Noisy, exit: Exit) -> Locked {
    body!(argument, exit, pending().await)
}

#[distributed_lock(key = "a")]
fn blocking(argument: Noisy, exit: Exit) -> Locked {
    body!(argument, exit, ())
}

#[async_trait]
trait Boxed {
    #[distributed_lock(key = "a", release = background)]
    async fn boxed(argument: Noisy, exit: Exit) -> Locked {
        body!(argument, exit, pending().await)
    }
}

impl Boxed for () {}

async fn check_each_exit<F: Future>(call: fn(Noisy, Exit) -> F) {
    for exit in EXITS {
        let log = Log::new();
        let call = log.client.scope(call(log.noisy("argument"), exit));
        let _ = timeout(SECOND, AssertUnwindSafe(call).catch_unwind()).await;
        log.assert_dropped_then_freed(exit).await;
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_async_function() {
    check_each_exit(awaited).await;
}

#[tokio::test(start_paused = true)]
async fn in_an_async_trait_method() {
    check_each_exit(<()>::boxed).await;
}

#[tokio::test(start_paused = true)]
async fn in_a_sync_function() {
    for exit in EXITS {
        let log = Log::new();
        let call = || blocking(log.noisy("argument"), exit);
        let _ = catch_unwind(AssertUnwindSafe(|| log.client.scope_blocking(call)));
        log.assert_dropped_then_freed(exit).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_the_body_never_uses_outlives_the_lock() {
    #[distributed_lock(key = "a")]
    async fn ignore(_unused: Noisy) -> Locked {
        Ok(())
    }
    let log = Log::new();
    log.client.scope(ignore(log.noisy("unused"))).await.unwrap();
    assert_eq!(*log.drops.lock(), [("unused", false)]);
}

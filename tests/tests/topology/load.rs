//! Clients that contend for one key on a runtime of their own, and watch each other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::time::Duration;

use lock_runtime::Client;
use lock_tests::{PATIENCE, eventually_blocking};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::stopwatch::Stopwatch;

pub const KEY: &str = "hot";

#[derive(Default)]
struct Section {
    is_occupied: AtomicBool,
    last_token: AtomicI64,
    entries: AtomicUsize,
    is_closed: AtomicBool,
}

impl Section {
    async fn pass_through(&self, client: &Client) {
        let guard = client.lock(KEY).wait(PATIENCE).acquire().await.unwrap();
        assert!(!self.is_occupied.swap(true, SeqCst), "two holders at once");
        let before = self.last_token.swap(guard.token(), SeqCst);
        assert!(before < guard.token(), "the token did not rise");
        tokio::time::sleep(Duration::from_millis(3)).await;
        self.entries.fetch_add(1, SeqCst);
        self.is_occupied.store(false, SeqCst);
        guard.release().await.unwrap();
    }
}

pub struct Load {
    section: Arc<Section>,
    workers: Vec<JoinHandle<()>>,
    runtime: Runtime,
}

impl Load {
    /// Three clients stay, and one is replaced after each lock, so that some client connects for
    /// the first time in the middle of whatever happens.
    pub fn start(new_client: impl Fn() -> Client + Clone + Send + 'static) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let section = Arc::<Section>::default();
        let worker = |stays: bool| {
            let (section, new_client) = (Arc::clone(&section), new_client.clone());
            runtime.spawn(async move {
                let mut client = new_client();
                while !section.is_closed.load(SeqCst) {
                    section.pass_through(&client).await;
                    if !stays {
                        client = new_client();
                    }
                }
            })
        };
        let workers = [true, true, true, false].map(worker).into();
        let load = Self {
            section,
            workers,
            runtime,
        };
        load.await_entries(20);
        load
    }

    pub fn await_entries(&self, count: usize) {
        let before = self.section.entries.load(SeqCst);
        eventually_blocking("locks flow", || {
            assert!(
                !self.workers.iter().any(JoinHandle::is_finished),
                "a worker failed"
            );
            self.section.entries.load(SeqCst) >= before + count
        });
    }

    #[track_caller]
    pub fn assert_recovers(&self, from: &str) {
        let stopwatch = Stopwatch::start();
        // The first may have been granted before.
        self.await_entries(2);
        stopwatch.assert_recovered(from);
    }

    pub fn finish(self) {
        self.await_entries(50);
        self.section.is_closed.store(true, SeqCst);
        for worker in self.workers {
            self.runtime.block_on(worker).unwrap();
        }
    }
}

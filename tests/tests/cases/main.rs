//! Failures that users of other lock libraries have met, each replayed against a real server.

mod cancellation;
mod forks;
mod late_starts;
mod network;
mod processes;
mod runtimes;
mod server_trouble;
mod shortened_readers;
mod strangers;
mod taken_keys;
mod wake_ups;

mod prelude {
    pub use std::future::pending;
    pub use std::sync::atomic::Ordering::SeqCst;
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
    pub use std::time::{Duration, Instant};

    pub use lock_runtime::{Client, Lease, LockError, LostReason, distributed_lock};
    pub use lock_tests::locks::*;
    pub use lock_tests::{PATIENCE, Proxy, Server, assert_fails, eventually};
    pub use tokio::time::{sleep, timeout};

    /// The timeout of [`Scene::client`].
    pub const TIMEOUT: Duration = Duration::from_secs(1);

    /// Where the default prefix puts the lock named `key`.
    pub const STORED: &str = "lock:key";

    /// A client behind a proxy, and a rival with a direct path to the same server.
    pub struct Scene {
        pub client: Client,
        pub rival: Client,
        pub proxy: Proxy,
        pub server: Server,
    }

    impl Scene {
        pub fn cold() -> Self {
            let server = Server::start();
            let proxy = Proxy::start(server.addr());
            let client = Client::builder(proxy.url()).timeout(TIMEOUT);
            Self {
                client: client.build().unwrap(),
                rival: Client::open(server.url()).unwrap(),
                proxy,
                server,
            }
        }

        /// With connections open and scripts loaded, so that a fault hits the request it is meant for.
        pub async fn warm() -> Self {
            let scene = Self::cold();
            for client in [&scene.client, &scene.rival] {
                // A mutex would be released without a script.
                let guard = client.lock("warm-up").write().granted().await;
                guard.release().await.unwrap();
            }
            scene
        }

        pub fn ttl(&self) -> Duration {
            ms(self.server.query(("PTTL", STORED)))
        }
    }
}

//! Plain functions that return a future, which `#[async_trait]` methods are.

use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use lock_runtime::testing::Server;
use lock_runtime::{Client, LockError, distributed_lock};
use lock_tests::assert_fails;
use tokio::task::yield_now;

use crate::support::{Held, Locked, SECOND, alone, held, held_by, memory};

struct Shop {
    site: String,
    locks: Client,
    patience: Duration,
}

impl Shop {
    fn on(locks: Client) -> Self {
        let (site, patience) = ("eu".to_owned(), SECOND);
        Self {
            site,
            locks,
            patience,
        }
    }
}

#[async_trait]
trait Stock: Sized {
    async fn shared(&self, sku: u64, note: String) -> Held;
    async fn rename(&mut self, site: &str) -> Locked<&str>;
    async fn close(self, (a, b): (u8, u8)) -> Held;
    async fn traced_inside(&self) -> Held;
    async fn traced_outside(&self) -> Held;

    #[distributed_lock(keys = ["default:{id}", "default"], on_error = drop)]
    async fn provided(&self, id: u8, keys: &mut Vec<String>) {
        *keys = held().unwrap();
    }
}

#[async_trait]
impl Stock for Shop {
    #[distributed_lock(key = "{self.site}:{sku}", wait = self.patience, on_busy = Ok(vec![note, self.site.clone()]))]
    async fn shared(&self, sku: u64, note: String) -> Held {
        yield_now().await;
        drop(note);
        held()
    }

    #[distributed_lock(key = self.site, client = self.locks, guard = lock)]
    async fn rename(&mut self, site: &str) -> Locked<&str> {
        assert!(lock.token() > 0);
        assert_eq!(held_by(&self.locks), ["eu"]);
        site.clone_into(&mut self.site);
        Ok(&self.site)
    }

    #[distributed_lock(keys = self.site.chars())]
    async fn close(self, (a, b): (u8, u8)) -> Held {
        assert_eq!((a, b, self.site.as_str()), (1, 2, "eu"));
        held()
    }

    #[distributed_lock(key = "{self.site}")]
    #[tracing::instrument(skip(self))]
    async fn traced_inside(&self) -> Held {
        held()
    }

    #[tracing::instrument(skip(self))]
    #[distributed_lock(key = "{self.site}")]
    async fn traced_outside(&self) -> Held {
        held()
    }
}

#[tokio::test]
async fn async_trait_methods_run_under_the_lock() {
    let mut shop = Shop::on(memory());
    assert_eq!(
        alone(shop.shared(7, String::new())).await.unwrap(),
        ["eu:7"]
    );
    assert_eq!(alone(shop.traced_inside()).await.unwrap(), ["eu"]);
    assert_eq!(alone(shop.traced_outside()).await.unwrap(), ["eu"]);
    let mut keys = Vec::new();
    alone(shop.provided(1, &mut keys)).await;
    assert_eq!(keys, ["default", "default:1"]);
    assert_eq!(shop.rename("us").await, Ok("us"));
    assert_eq!(
        alone(Shop::on(memory()).close((1, 2))).await.unwrap(),
        ["e", "u"]
    );
}

#[tokio::test(start_paused = true)]
async fn on_busy_sees_self_and_the_arguments_under_async_trait() {
    let server = Server::new();
    server.hold("eu:7");
    let shop = Shop::on(memory());
    let reply = server.client().scope(shop.shared(7, "note".into())).await;
    assert_eq!(reply.unwrap(), ["note", "eu"]);
}

#[tokio::test]
async fn a_method_need_not_be_send() {
    #[async_trait(?Send)]
    trait Local {
        async fn call(&self, id: Rc<u8>) -> Held;
    }
    #[async_trait(?Send)]
    impl Local for () {
        #[distributed_lock(key = "local:{id}")]
        async fn call(&self, id: Rc<u8>) -> Held {
            held()
        }
    }
    assert_eq!(alone(().call(Rc::new(1))).await.unwrap(), ["local:1"]);
}

#[tokio::test]
async fn each_way_to_name_a_future_is_understood() {
    trait Service {
        type Future: Future<Output = Held>;
        fn call(&self, id: u8) -> Self::Future;
    }
    impl Service for () {
        type Future = BoxFuture<'static, Held>;
        #[distributed_lock(key = "associated:{id}")]
        fn call(&self, id: u8) -> Self::Future {
            Box::pin(async { held() })
        }
    }
    #[distributed_lock(key = "opaque:{id}")]
    fn opaque(id: u8) -> impl Future<Output = Locked<impl Into<Vec<String>>>> + Send {
        async { held() }
    }
    #[distributed_lock(key = "alias:{id}")]
    fn alias(id: &str) -> BoxFuture<'_, Held> {
        Box::pin(async move { held() })
    }
    #[distributed_lock(key = "pinned:{id}")]
    fn pinned(id: &str) -> Pin<Box<dyn Future<Output = Held>>> {
        std::boxed::Box::pin(async { held() })
    }
    assert_eq!(alone(().call(1)).await.unwrap(), ["associated:1"]);
    assert_eq!(alone(opaque(1)).await.unwrap().into(), ["opaque:1"]);
    assert_eq!(alone(alias("1")).await.unwrap(), ["alias:1"]);
    assert_eq!(alone(pinned("1")).await.unwrap(), ["pinned:1"]);
}

#[tokio::test]
async fn statements_before_the_block_run_unlocked_and_cannot_change_the_key() {
    #[distributed_lock(key = "id:{id}")]
    fn call(id: u8) -> impl Future<Output = Locked<(u8, Vec<String>, Vec<String>)>> {
        let add = |n| {
            if n == 0 {
                return n;
            }
            n + 100
        };
        let (id, before) = (add(id), held());
        async move { Ok((id, before?, held()?)) }
    }
    let (id, before, during) = alone(async { call(1).await }).await.unwrap();
    assert_eq!((id, before, during), (101, vec![], vec!["id:1".to_owned()]));
}

#[tokio::test]
async fn the_lock_is_taken_at_the_first_poll_and_endless_keys_are_refused() {
    #[distributed_lock(keys = 0..end)]
    fn call(end: u64) -> impl Future<Output = Held> {
        async { held() }
    }
    let client = memory();
    let _unpolled = client.scope_blocking(|| call(1));
    assert_eq!(client.scope(call(1)).await.unwrap(), ["0"]);
    assert_fails!(
        client.scope(call(u64::MAX)).await,
        LockError::Invalid { .. }
    );
}

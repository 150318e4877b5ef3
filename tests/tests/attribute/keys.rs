//! `key`, `keys` and `client`.

use std::sync::Arc;

use lock_runtime::testing::Server;
use lock_runtime::{Client, LockError, distributed_lock, segment};
use lock_tests::assert_fails;

use crate::support::{Held, alone, alone_blocking, held, held_by, memory};

const SHARDS: u64 = 16;

struct Order {
    id: u64,
    site: &'static str,
}

impl Order {
    fn name(&self) -> String {
        format!("{}/{}", self.site, self.id)
    }
}

const ORDER: Order = Order { id: 42, site: "eu" };

#[test]
fn a_placeholder_holds_any_expression() {
    #[distributed_lock(key = "{order.site}:{order.name()}:{order.id % SHARDS}:{SHARDS}:{pair.1}")]
    fn members(order: &Order, pair: (u8, u8)) -> Held {
        held()
    }
    #[distributed_lock(key = r#"{segment(&id, 4)}:{u64::max(id, 9)}:{name.replace(':', "}")}"#)]
    fn calls(id: u64, name: &str) -> Held {
        held()
    }
    let key = alone_blocking(|| members(&ORDER, (1, 2))).unwrap();
    assert_eq!(key, ["eu:eu/42:10:16:2"]);
    let key = alone_blocking(|| calls(7, "a:b")).unwrap();
    assert_eq!(key, [format!("{}:9:a}}b", segment(&7, 4))]);
}

#[test]
fn a_template_has_format_specs_escapes_and_raw_names() {
    #[distributed_lock(key = "{{{type}}}:{r#type}:{id:04}:{id:#x}:{ id }")]
    fn spelt(r#type: &str, id: u64) -> Held {
        held()
    }
    let key = alone_blocking(|| spelt("cart", 26)).unwrap();
    assert_eq!(key, ["{cart}:cart:0026:0x1a:26"]);
}

#[test]
fn an_argument_is_only_text() {
    #[distributed_lock(key = "user:{name}")]
    fn named(name: &str) -> Held {
        held()
    }
    assert_eq!(alone_blocking(|| named("{name}")).unwrap(), ["user:{name}"]);
}

#[tokio::test]
async fn a_key_may_be_an_expression_that_the_body_then_consumes() {
    #[distributed_lock(key = name)]
    async fn plain(name: String) -> Held {
        drop(name);
        held()
    }
    #[distributed_lock(key = format!("order:{}", order.id))]
    async fn formatted(order: Order) -> Held {
        held()
    }
    assert_eq!(alone(plain("a".into())).await.unwrap(), ["a"]);
    assert_eq!(alone(formatted(ORDER)).await.unwrap(), ["order:42"]);
    assert_fails!(alone(plain(String::new())).await, LockError::Invalid { .. });
}

#[tokio::test]
async fn keys_mix_templates_and_expressions_and_ignore_repeats() {
    #[distributed_lock(keys = ["account:{from}", "account:{to}", order.name(), 7])]
    async fn transfer(from: u8, to: u8, order: Order) -> Held {
        held()
    }
    let keys = alone(transfer(2, 1, ORDER)).await.unwrap();
    assert_eq!(keys, ["7", "account:1", "account:2", "eu/42"]);
    let keys = alone(transfer(1, 1, ORDER)).await.unwrap();
    assert_eq!(keys, ["7", "account:1", "eu/42"]);
}

#[tokio::test(start_paused = true)]
async fn keys_from_an_iterator_are_taken_all_or_none() {
    #[distributed_lock(keys = seats.iter().map(|seat| format!("seat:{seat}")))]
    async fn book(seats: Vec<u8>) -> Held {
        held()
    }
    let server = Server::new();
    let client = server.client();
    server.hold("seat:3");
    assert_fails!(client.scope(book(vec![1, 3])).await, LockError::Busy { .. });
    assert_fails!(client.scope(book(vec![])).await, LockError::Invalid { .. });
    let keys = server.client().scope(book(vec![2, 1])).await.unwrap();
    assert_eq!(keys, ["seat:1", "seat:2"]);
}

#[tokio::test]
async fn client_names_another_client_than_the_scope_has() {
    struct Shop {
        locks: Client,
    }
    impl Shop {
        #[distributed_lock(key = "field", client = self.locks)]
        async fn field(&self) -> Held {
            Ok(held_by(&self.locks))
        }
    }
    #[distributed_lock(key = "pointer", client = locks)]
    fn pointer(locks: &Arc<Client>) -> Held {
        Ok(held_by(locks))
    }
    let shop = Shop { locks: memory() };
    assert_eq!(alone(shop.field()).await.unwrap(), ["field"]);
    assert_eq!(pointer(&Arc::new(memory())).unwrap(), ["pointer"]);
}

#[test]
fn the_call_site_is_the_attribute_or_a_tracked_caller() {
    fn line() -> u32 {
        lock_runtime::client().unwrap().snapshot().holds[0]
            .call_site
            .line()
    }
    const ATTRIBUTE: u32 = line!() + 1;
    #[distributed_lock(key = "a")]
    fn plain() -> anyhow::Result<u32> {
        Ok(line())
    }
    #[distributed_lock(key = "a")]
    #[track_caller]
    fn tracked() -> anyhow::Result<u32> {
        Ok(line())
    }
    assert_eq!(alone_blocking(plain).unwrap(), ATTRIBUTE);
    let (site, caller) = alone_blocking(|| (tracked(), line!()));
    assert_eq!(site.unwrap(), caller);
}

//! The generated code and the user's names leave each other alone.

use lock_runtime::distributed_lock;

use crate::support::{Held, alone, alone_blocking, held};

#[test]
fn a_placeholder_finds_its_parameter_whoever_wrote_each() {
    macro_rules! make {
        ($key:literal, $expr_key:expr, $method_key:literal, $id:ident) => {
            #[distributed_lock(key = "{id}")]
            fn both_inside(id: u8) -> Held {
                held()
            }
            #[distributed_lock(key = $key)]
            fn key_outside(id: u8) -> Held {
                held()
            }
            #[distributed_lock(key = "{id}")]
            fn parameter_outside($id: u8) -> Held {
                held()
            }
            #[distributed_lock(keys = [$expr_key])]
            fn both_outside($id: u8) -> Held {
                held()
            }
            struct Site(u8);
            impl Site {
                #[distributed_lock(key = $method_key)]
                fn method(&self) -> Held {
                    held()
                }
            }
        };
    }
    make!("{id}", "{id}", "{self.0}", id);
    assert_eq!(alone_blocking(|| Site(7).method()).unwrap(), ["7"]);
    for call in [both_inside, key_outside, parameter_outside, both_outside] {
        assert_eq!(alone_blocking(|| call(7)).unwrap(), ["7"]);
    }
}

#[tokio::test]
async fn options_types_and_bodies_may_be_macro_fragments() {
    macro_rules! make {
        ($vis:vis, $wait:expr, $lease:expr, $hold:literal, $mode:expr, $output:ty, $body:block, $tail:expr, #[$meta:meta]) => {
            #[distributed_lock(key = "block", wait = $wait, lease = $lease, max_hold = $hold, mode = $mode)]
            $vis async fn block() -> Held $body

            #[$meta]
            fn tail() -> $output {
                $tail
            }
        };
    }
    make!(
        pub(crate), 1.5s, auto(10s), 1m30s, write,
        impl Future<Output = Held>, { held() }, async { held() },
        #[distributed_lock(key = "tail", wait = forever)]
    );
    assert_eq!(alone(block()).await.unwrap(), ["block"]);
    assert_eq!(alone(tail()).await.unwrap(), ["tail"]);
}

#[tokio::test]
async fn parameters_may_have_the_names_of_generated_variables() {
    #[distributed_lock(key = "{__guard}{__request}{__client}", on_busy = Ok(__error))]
    async fn call(__guard: u8, __request: u8, __client: u8, __error: u8) -> anyhow::Result<u8> {
        assert_eq!(held()?, ["123"]);
        Ok(__guard + __request + __client + __error)
    }
    assert_eq!(alone(call(1, 2, 3, 4)).await.unwrap(), 10);
}

#[tokio::test]
async fn items_in_the_body_do_not_reach_the_options() {
    const NAME: &str = "outer";
    #[distributed_lock(key = NAME)]
    async fn call() -> Held {
        const NAME: &str = "inner";
        assert_eq!(NAME, "inner");
        held()
    }
    assert_eq!(alone(call()).await.unwrap(), ["outer"]);
}

#[no_implicit_prelude]
mod bare {
    #[expect(unused_macros)]
    macro_rules! format_args {
        () => {};
    }

    #[::lock_runtime::distributed_lock(keys = ["a:{id}", id], wait = 1s, lease = 1m, detach, on_busy = crate::support::held())]
    pub async fn awaited(id: u8) -> crate::support::Held {
        crate::support::held()
    }

    #[::lock_runtime::distributed_lock(key = id, wait = 0, done_for = 1s)]
    pub fn deferred(id: u8) -> impl ::core::future::Future<Output = crate::support::Held> {
        async { crate::support::held() }
    }

    #[::lock_runtime::distributed_lock(key = "a:{id}")]
    pub fn blocking(id: u8) -> crate::support::Held {
        crate::support::held()
    }
}

#[tokio::test]
async fn nothing_is_taken_from_the_prelude() {
    assert_eq!(alone(bare::awaited(1)).await.unwrap(), ["1", "a:1"]);
    assert_eq!(alone(bare::deferred(1)).await.unwrap(), ["1"]);
    assert_eq!(alone_blocking(|| bare::blocking(1)).unwrap(), ["a:1"]);
}

//! The generated code draws no lint and allows none, and hides none of the user's. rustc checks its
//! own lints whenever this compiles, and `cargo clippy` the rest.

#![forbid(
    unreachable_code,
    unused_braces,
    unused_mut,
    unused_parens,
    unused_qualifications,
    unused_results,
    trivial_casts,
    let_underscore_drop
)]
#![deny(unfulfilled_lint_expectations, clippy::nursery, clippy::pedantic)]

use std::time::Duration;

use lock_runtime::{Client, distributed_lock};

use crate::support::{Locked, SECOND, alone, alone_blocking, memory};

#[rustfmt::skip]
#[distributed_lock(key = "a:{id}")]
async fn one_line(id: u8) -> Locked<u8> { Ok(id) }

#[distributed_lock(key = name.to_uppercase(), on_error = |_| ())]
fn unit(name: &str) {}

#[distributed_lock(
    keys = ["a:{id % 4}", format!("b:{id}")],
    wait = wait,
    lease = auto(10s),
    max_hold = 1m,
    guard = lock,
    on_lost = finish,
    detach,
    on_busy = Ok(false),
    release = background,
    mode = write,
    fair,
    client = client,
)]
async fn every_option(id: u8, wait: Duration, client: Client) -> Locked<bool> {
    Ok(lock.token() > 0)
}

#[distributed_lock(key = "a:{id}", wait = 0, done_for = 1h, on_done = Ok(0), client = client)]
fn deferred(id: u8, client: &Client) -> impl Future<Output = Locked<u8>> {
    async move { Ok(id) }
}

#[expect(dead_code)]
#[distributed_lock(key = "a", on_busy = unreachable!(), on_error = |error| panic!("{error}"))]
async fn diverges() -> Locked {
    loop {
        tokio::task::yield_now().await;
    }
}

#[expect(dead_code, unused_variables)]
#[distributed_lock(key = "a")]
fn unused(argument: u8) -> Locked {
    unreachable!()
}

#[test]
fn these_functions_run() {
    alone_blocking(|| unit("a"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_eq!(runtime.block_on(alone(one_line(1))), Ok(1));
    assert_eq!(
        runtime.block_on(every_option(1, SECOND, memory())),
        Ok(true)
    );
    assert_eq!(runtime.block_on(deferred(1, &memory())), Ok(1));
}

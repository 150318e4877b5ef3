#![allow(unused)]

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_runtime::{LockError, distributed_lock};

type Locked = Result<(), LockError>;

async fn work() -> Locked { Ok(()) }

#[distributed_lock(key = "a")]
fn boxed() -> BoxFuture<'static, Locked> {
    async { Ok(()) }.boxed()
}

#[distributed_lock(key = "a")]
fn through_a_variable() -> impl Future<Output = Locked> {
    let future = async { Ok(()) };
    future
}

#[distributed_lock(key = "a")]
fn pinned_call() -> std::pin::Pin<Box<dyn Future<Output = Locked>>> {
    Box::pin(work())
}

#[distributed_lock(key = "a")]
fn early_return(shortcut: bool) -> BoxFuture<'static, Locked> {
    if shortcut {
        return Box::pin(work());
    }
    Box::pin(async { Ok(()) })
}

type Pending = BoxFuture<'static, Locked>;

#[distributed_lock(key = "a", on_error = |error| async { Err(error) }.boxed())]
fn behind_an_alias() -> Pending {
    work().boxed()
}

fn main() {}

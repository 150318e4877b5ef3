#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a")]
struct NotAFunction;

#[distributed_lock(key = "a")]
const fn constant() -> Result<(), LockError> { Ok(()) }

trait Shop {
    #[distributed_lock(key = "a")]
    async fn declared(&self) -> Result<(), LockError>;
}

fn they_still_exist() -> (NotAFunction, Result<(), LockError>) {
    (NotAFunction, constant())
}

fn main() {}

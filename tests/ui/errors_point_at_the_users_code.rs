#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

struct Order {
    id: u64,
}

#[distributed_lock(key = "order:{order.idd}")]
async fn misspelt_field(order: Order) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = seconds)]
async fn not_a_duration(seconds: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a")]
async fn wrong_value() -> Result<u8, LockError> {
    "one"
}

#[distributed_lock(key = "a", on_error = |_| id)]
async fn on_error_uses_an_argument(id: u64) -> u64 { id }

fn main() {}

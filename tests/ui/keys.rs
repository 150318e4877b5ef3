#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "")]
async fn empty(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{}")]
async fn positional(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{id")]
async fn unclosed(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:id}")]
async fn unmatched(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{id:?}")]
async fn debug(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{id id}")]
async fn not_an_expression(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{idd}")]
async fn misspelt(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{customer.name}")]
async fn unknown(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{ID}")]
async fn constant_by_accident(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "order:{self.id}")]
async fn no_receiver(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = ["a", "b"])]
async fn list_for_key(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(keys = "a")]
async fn one_for_keys(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(keys = [])]
async fn no_keys(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(keys = vec!["order:{id}"])]
async fn templates_in_a_vec(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", keys = ["b"])]
async fn both(id: u64) -> Result<(), LockError> { Ok(()) }

const ID: u64 = 1;

#[async_trait::async_trait]
trait Shop {
    #[distributed_lock(key = "point:{x}")]
    async fn destructured(&self, (x, y): (u8, u8)) -> Result<(), LockError> { Ok(()) }
}

fn main() {}

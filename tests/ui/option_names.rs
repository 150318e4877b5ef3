#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock()]
async fn no_options(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock("order:{id}")]
async fn unnamed_key(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wiat = 3s, leese = auto)]
async fn misspelt(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(name = "a", waitTime = 3s, ttl = 30s)]
async fn from_redisson(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", colour = red)]
async fn unknown(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 1s, wait = 2s, fair, fair)]
async fn repeated(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a" wait = 3s)]
async fn no_comma(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 3s lease = auto)]
async fn no_comma_after_a_duration(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait, lease =)]
async fn no_value(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key: "a")]
async fn colon(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", fair = true, detach = false)]
async fn flag_with_value(id: u64) -> Result<(), LockError> { Ok(()) }

fn main() {}

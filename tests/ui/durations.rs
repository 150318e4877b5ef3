#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a", wait = 3)]
async fn no_unit(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = "3s")]
async fn quoted(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = "forever")]
async fn quoted_word(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = -1)]
async fn negative(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 1m 30s)]
async fn spaced(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 5min)]
async fn long_unit(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 5us)]
async fn too_fine(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 4000d)]
async fn too_long(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 0x1d)]
async fn hexadecimal(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 1e3ms)]
async fn exponent(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 3s * 2)]
async fn arithmetic(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = auto)]
async fn wait_auto(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", lease = 0s)]
async fn zero_lease(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", lease = auto(9ms))]
async fn short_lease(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", lease = -1)]
async fn negative_lease(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", lease = forever)]
async fn endless_lease(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", lease = auto())]
async fn empty_auto(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", max_hold = 0)]
async fn zero_max_hold(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", wait = 0, done_for = 0s)]
async fn zero_done_for(id: u64) -> Result<(), LockError> { Ok(()) }

fn main() {}

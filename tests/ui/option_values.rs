#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a", on_lost = ignore)]
async fn on_lost(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", release = "background")]
async fn release(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", mode = Read)]
async fn mode(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", guard = "lock")]
async fn guard(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", guard = id)]
async fn guard_is_parameter(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", max_holders = 0)]
async fn zero_holders(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", max_holders = -1)]
async fn negative_holders(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", on_busy = || Ok(()))]
async fn on_busy_closure(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", on_error = Ok(()))]
async fn on_error_value(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", client = "redis://127.0.0.1")]
async fn client_url(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", crate = "locks")]
async fn quoted_crate(id: u64) -> Result<(), LockError> { Ok(()) }

fn main() {}

#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a", max_holders = 2, mode = write)]
async fn semaphore_with_mode(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", done_for = 1h)]
async fn done_for_without_wait(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", done_for = 1h, wait = 0, mode = read)]
async fn done_for_read(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", done_for = 1h, wait = 0, max_holders = 2)]
async fn done_for_semaphore(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(done_for = 1h, wait = 0, keys = ["a", "b"])]
async fn done_for_keys(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", done_for = 1h, wait = 0, release = background)]
async fn done_for_background(id: u64) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", on_done = Ok(()))]
async fn on_done_alone(id: u64) -> Result<(), LockError> { Ok(()) }

fn main() {}

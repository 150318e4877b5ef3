#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a")]
fn unfinished(name: &str) -> Result<usize, LockError> {
    let length = name.;
    Ok(1)
}

fn main() {}

//! The attribute in a crate where the runtime has another name, and `lock_runtime` means something
//! else. Only a crate's root can arrange that.

extern crate core as lock_runtime;
extern crate lock_runtime as locks;

use lock_runtime::time::Duration;
use locks::{Client, LockError, distributed_lock};

mod facade {
    pub(crate) use locks as runtime;
}

#[distributed_lock(crate = ::locks, key = "a:{id}", lease = auto(1m), detach, guard = lock, on_busy = Ok(0))]
async fn renamed(id: u8) -> Result<i64, LockError> {
    Ok(lock.token())
}

#[distributed_lock(crate = crate::facade::runtime, keys = ["a:{id}"], wait = Duration::ZERO, guard = lock)]
fn re_exported(id: u8) -> Result<i64, LockError> {
    Ok(lock.token())
}

#[tokio::test]
async fn crate_names_the_runtime() -> Result<(), LockError> {
    let client = Client::open("memory://")?;
    let first = client.scope(renamed(1)).await?;
    assert!(client.scope_blocking(|| re_exported(1))? > first);
    Ok(())
}

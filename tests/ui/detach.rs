#![allow(unused)]

use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a", detach)]
fn blocking() -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "a", detach)]
async fn borrowed(name: &str, note: Option<std::borrow::Cow<'_, str>>) -> Result<(), LockError> { Ok(()) }

#[async_trait::async_trait]
trait Till {
    #[distributed_lock(key = "a", detach)]
    async fn pay(&self) -> Result<(), LockError> { Ok(()) }
}

fn main() {}

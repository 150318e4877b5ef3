use std::time::Duration;

use lock_runtime::{Client, LockError};

pub type Locked<T = ()> = Result<T, LockError>;

/// What most bodies here return: the keys that were held while they ran.
pub type Held = Locked<Vec<String>>;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn memory() -> Client {
    Client::open("memory://").unwrap()
}

pub fn held() -> Held {
    Ok(held_by(&lock_runtime::client()?))
}

pub fn held_by(client: &Client) -> Vec<String> {
    let holds = client.snapshot().holds;
    holds.into_iter().map(|hold| hold.key).collect()
}

/// Runs a call with a store of its own, and checks that it leaves nothing held.
pub async fn alone<T>(call: impl Future<Output = T>) -> T {
    let client = memory();
    let value = client.scope(call).await;
    assert_eq!(client.list("").await.unwrap(), []);
    value
}

pub fn alone_blocking<T>(call: impl FnOnce() -> T) -> T {
    let client = memory();
    let value = client.scope_blocking(call);
    assert_eq!(held_by(&client), [""; 0]);
    value
}

/// Lets every other task run until it has to wait. For tests whose clock is paused.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

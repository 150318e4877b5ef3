//! Transfers between accounts, in every direction at once. `keys` takes both accounts or neither,
//! so no money is lost and opposite transfers never deadlock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use lock_runtime::distributed_lock;
use tokio::task::JoinSet;
use tokio::time::sleep;

const ACCOUNTS: usize = 4;
const TRANSFERS: usize = 120;

/// Stands in for a store with no transactions, where each read and write is a round trip.
struct Bank([AtomicU64; ACCOUNTS]);

static BANK: Bank = Bank([const { AtomicU64::new(1000) }; ACCOUNTS]);

impl Bank {
    async fn read(&self, account: usize) -> u64 {
        sleep(Duration::from_millis(1)).await;
        self.0[account].load(Ordering::SeqCst)
    }

    async fn write(&self, account: usize, balance: u64) {
        sleep(Duration::from_millis(1)).await;
        self.0[account].store(balance, Ordering::SeqCst);
    }
}

/// Returns whether there was enough money. `on_lost = finish`, because stopping between the two
/// writes would be worse than ending late.
#[distributed_lock(keys = ["account:{from}", "account:{to}"], wait = 1m, on_lost = finish)]
async fn transfer(from: usize, to: usize, amount: u64) -> Result<bool> {
    let Some(left) = BANK.read(from).await.checked_sub(amount) else {
        return Ok(false);
    };
    BANK.write(from, left).await;
    BANK.write(to, BANK.read(to).await + amount).await;
    Ok(true)
}

#[tokio::main]
async fn main() -> Result<()> {
    lock_examples::init_locks()?;
    let mut transfers = JoinSet::new();
    for n in 0..TRANSFERS {
        let (from, to) = (n % ACCOUNTS, n / ACCOUNTS % ACCOUNTS);
        transfers.spawn(transfer(from, to, 10));
    }
    let mut made = 0;
    for result in transfers.join_all().await {
        made += usize::from(result?);
    }
    println!("{made} transfers made");

    let mut total = 0;
    for account in 0..ACCOUNTS {
        let balance = BANK.read(account).await;
        println!("account {account} has {balance}");
        total += balance;
    }
    println!("the total is {total}");
    Ok(())
}

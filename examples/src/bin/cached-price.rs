//! A path that prefers an old answer to none. Type a product's name to get its price; then stop
//! Redis and type it again. This is sync code, and needs no runtime.

use std::collections::HashMap;
use std::io;

use anyhow::Result;
use lock_runtime::{LockError, distributed_lock};

/// The supplier allows one request at a time for a product.
#[distributed_lock(key = "price:{product}", wait = 500ms)]
fn ask_supplier(product: &str) -> Result<usize, LockError> {
    Ok(100 + product.len())
}

/// The fallback is the caller's choice, made here: the locked body never runs without its lock.
fn quote(product: &str, cache: &mut HashMap<String, usize>) -> Result<String, LockError> {
    match (ask_supplier(product), cache.get(product)) {
        (Ok(price), _) => {
            cache.insert(product.to_owned(), price);
            Ok(format!("{price} (fresh)"))
        }
        (Err(LockError::Unavailable { .. }), Some(price)) => Ok(format!("{price} (cached)")),
        (Err(error), _) => Err(error),
    }
}

fn main() -> Result<()> {
    lock_examples::init_locks()?;
    println!("Type a product's name.");
    let mut cache = HashMap::new();
    for line in io::stdin().lines() {
        match quote(line?.trim(), &mut cache) {
            Ok(quote) => println!("{quote}"),
            Err(error) => println!("no price: {error}"),
        }
    }
    Ok(())
}

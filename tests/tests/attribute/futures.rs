//! The auto traits and the size of a locked function's future.

use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;

use lock_runtime::distributed_lock;
use tokio::task::yield_now;

use crate::support::{Locked, alone};

#[tokio::test]
async fn it_is_send_if_the_arguments_are_although_they_are_not_sync() {
    #[distributed_lock(key = "{count.get()}", on_busy = Ok(count.get()))]
    async fn one(count: Cell<u8>) -> Locked<u8> {
        yield_now().await;
        Ok(count.get())
    }
    #[distributed_lock(keys = ["{count.get()}", Rc::new(0)], on_error = Err, guard = lock)]
    async fn several(count: Cell<u8>) -> Locked<u8> {
        yield_now().await;
        assert!(!lock.is_lost());
        Ok(count.get())
    }
    assert_eq!(tokio::spawn(alone(one(Cell::new(1)))).await.unwrap(), Ok(1));
    assert_eq!(
        tokio::spawn(alone(several(Cell::new(2)))).await.unwrap(),
        Ok(2)
    );
}

#[tokio::test]
async fn the_body_need_not_be_send() {
    #[distributed_lock(key = "{id}")]
    async fn local(id: Rc<u8>) -> Locked<Rc<u8>> {
        yield_now().await;
        Ok(id)
    }
    assert_eq!(alone(local(Rc::new(1))).await, Ok(Rc::new(1)));
}

#[test]
fn it_holds_one_copy_of_the_body_however_deep_the_nesting() {
    const BODY: usize = 8192;
    const MOST_PER_LOCK: usize = 512;

    #[distributed_lock(key = "inner")]
    async fn inner() -> Locked {
        let buffer = [0_u8; BODY];
        yield_now().await;
        black_box(&buffer);
        Ok(())
    }
    #[distributed_lock(key = "middle")]
    async fn middle() -> Locked {
        inner().await
    }
    #[distributed_lock(key = "outer")]
    async fn outer() -> Locked {
        middle().await
    }
    let size = size_of_val(&outer());
    assert!((BODY..BODY + 3 * MOST_PER_LOCK).contains(&size), "{size}");
}

#[test]
fn a_small_body_is_little_bigger_than_a_request() {
    #[distributed_lock(key = "a:{id}")]
    async fn small(id: u64) -> Locked {
        Ok(())
    }
    let request = size_of_val(&crate::support::memory().lock("a").acquire());
    let size = size_of_val(&small(1));
    assert!(size < request + 512, "{size} beside {request}");
}

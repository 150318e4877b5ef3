//! Signatures and bodies that must mean what they would without the attribute.

use std::fmt::{Debug, Display};
use std::pin::Pin;
use std::sync::Arc;

use lock_runtime::distributed_lock;

use crate::support::{Held, Locked, alone, alone_blocking, held};

struct Counter {
    name: String,
    count: u32,
}

impl Counter {
    fn new() -> Self {
        let name = "c".to_owned();
        Self { name, count: 0 }
    }

    #[distributed_lock(key = "{self.name}")]
    async fn borrow(&mut self) -> Locked<&mut u32> {
        Ok(&mut self.count)
    }

    #[distributed_lock(key = "{self.name}")]
    fn borrow_blocking(&mut self) -> Locked<&mut u32> {
        Ok(&mut self.count)
    }

    #[distributed_lock(key = "{self.name}")]
    async fn consume(mut self, mut step: u32) -> Locked<Self> {
        step *= 2;
        self.count += step;
        Ok(Self { ..self })
    }

    #[distributed_lock(key = "{self.name}")]
    async fn shared(self: Arc<Self>) -> Held {
        held()
    }

    #[distributed_lock(key = "{self.name}")]
    async fn pinned(mut self: Pin<&mut Self>) -> Locked {
        self.count += 1;
        Ok(())
    }
}

#[tokio::test]
async fn every_receiver_works() {
    let mut counter = Counter::new();
    *alone(counter.borrow()).await.unwrap() += 1;
    *alone_blocking(|| counter.borrow_blocking()).unwrap() += 1;
    alone(Pin::new(&mut counter).pinned()).await.unwrap();
    let counter = alone(counter.consume(2)).await.unwrap();
    assert_eq!(counter.count, 7);
    assert_eq!(alone(Arc::new(counter).shared()).await.unwrap(), ["c"]);
}

#[tokio::test]
async fn patterns_bind_names_for_the_key() {
    struct Path<T>(T);
    #[distributed_lock(key = "{user}:{item}:{count}:{first}:{all.len()}")]
    async fn extract(
        Path((user, item)): Path<(u8, &str)>,
        Counter { count, .. }: Counter,
        all @ [first, _]: [u8; 2],
        _: bool,
        #[cfg(any())] absent: u8,
    ) -> Held {
        held()
    }
    let keys = alone(extract(Path((1, "x")), Counter::new(), [5, 6], true)).await;
    assert_eq!(keys.unwrap(), ["1:x:0:5:2"]);
}

#[tokio::test]
async fn generics_and_opaque_types_pass_through() {
    #[distributed_lock(key = "{name}:{N}:{T::default()}")]
    async fn generic<'a, T, const N: usize>(
        name: impl Display,
        items: &'a [T; N],
        _other: &'a str,
    ) -> Locked<(impl Iterator<Item = &'a T>, impl Fn() -> Vec<String>)>
    where
        T: Default + Display,
    {
        let keys = held()?;
        Ok((items.iter().rev(), move || keys.clone()))
    }
    #[distributed_lock(key = "a", on_error = |_| 0..0)]
    fn bare() -> impl Iterator<Item = u8> {
        0..3
    }
    let (items, keys) = alone(generic("g", &[1, 2], "")).await.unwrap();
    assert!(items.eq(&[2, 1]));
    assert_eq!(keys(), ["g:2:0"]);
    assert_eq!(alone_blocking(bare).count(), 3);
}

#[tokio::test]
async fn values_are_coerced_to_the_return_type() {
    #[distributed_lock(key = "a", on_busy = Ok(Box::new("busy")))]
    async fn unsize(early: bool) -> Locked<Box<dyn Debug>> {
        if early {
            return Ok(Box::new(1));
        }
        Ok(Box::new('x'))
    }
    #[distributed_lock(key = "a")]
    fn deref(counter: &Counter) -> Locked<&str> {
        Ok(&counter.name)
    }
    assert_eq!(format!("{:?}", alone(unsize(true)).await), "Ok(1)");
    assert_eq!(format!("{:?}", alone(unsize(false)).await), "Ok('x')");
    let counter = Counter::new();
    assert_eq!(alone_blocking(|| deref(&counter)), Ok("c"));
}

#[tokio::test]
async fn native_trait_methods_work() {
    trait Job {
        fn run(&self) -> impl Future<Output = Held> + Send;

        #[distributed_lock(key = "provided")]
        async fn provided(&self) -> Held {
            held()
        }
    }
    impl Job for Counter {
        #[distributed_lock(key = "{self.name}")]
        async fn run(&self) -> Held {
            held()
        }
    }
    assert_eq!(alone(Counter::new().run()).await.unwrap(), ["c"]);
    assert_eq!(
        alone(Counter::new().provided()).await.unwrap(),
        ["provided"]
    );
}

#[tokio::test]
async fn recursion_re_enters() {
    #[distributed_lock(key = "a", wait = 0)]
    async fn depth(n: u8) -> Locked<u8> {
        Ok(if n == 0 {
            0
        } else {
            Box::pin(depth(n - 1)).await? + 1
        })
    }
    #[distributed_lock(key = "a", wait = 0)]
    fn depth_blocking(n: u8) -> Locked<u8> {
        Ok(if n == 0 {
            0
        } else {
            depth_blocking(n - 1)? + 1
        })
    }
    assert_eq!(alone(depth(3)).await, Ok(3));
    assert_eq!(alone_blocking(|| depth_blocking(3)), Ok(3));
}

#[test]
fn qualifiers_and_attributes_are_kept() {
    #[distributed_lock(key = "a", on_error = |_| -1)]
    #[inline]
    pub(crate) extern "C" fn foreign() -> i32 {
        // Without this, the workspace's lints would flag the variable.
        #![expect(unused_variables)]
        let unused = 0;
        1
    }
    #[cfg_attr(test, distributed_lock(key = "b", wait = 1.5s))]
    fn conditional() -> Held {
        held()
    }
    let pointer: extern "C" fn() -> i32 = foreign;
    assert_eq!((alone_blocking(|| pointer()), pointer()), (1, -1));
    assert_eq!(alone_blocking(conditional).unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn of_two_attributes_the_lower_locks_first() {
    #[distributed_lock(key = "upper")]
    #[tracing::instrument]
    #[distributed_lock(key = "lower")]
    async fn both() -> Held {
        held()
    }
    assert_eq!(alone(both()).await.unwrap(), ["lower", "upper"]);
    let server = lock_runtime::testing::Server::new();
    server.hold("upper");
    server.hold("lower");
    assert_eq!(
        server.client().scope(both()).await.unwrap_err().keys(),
        ["lower"]
    );
}

#[test]
fn tokio_main_goes_on_either_side() {
    #[distributed_lock(key = "above")]
    #[tokio::main(flavor = "current_thread")]
    async fn above() -> Held {
        held()
    }
    #[tokio::main(flavor = "current_thread")]
    #[distributed_lock(key = "below")]
    async fn below() -> Held {
        held()
    }
    assert_eq!(alone_blocking(above).unwrap(), ["above"]);
    assert_eq!(alone_blocking(below).unwrap(), ["below"]);
}

//! Seeded random schedules of acquire, cancel, timeout, loss and dead waiters, aimed at the local
//! hand-off and the server's queue.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use lock_runtime::{LockGuard, LockRequest};

use crate::prelude::*;

const PLACES: usize = 2;

#[test]
fn random_schedules_keep_exclusion_rising_tokens_and_progress() {
    on_blocking(Stores::All, |store| {
        let seeds = if store.is_paused() { 0..60 } else { 0..2 };
        for seed in seeds {
            let store = store.fresh();
            store.block_on(Schedule::new(&store, seed).run());
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Mutex,
    Fair,
    Read,
    Write,
    Semaphore,
}

impl Kind {
    fn room(self) -> usize {
        match self {
            Self::Read => usize::MAX,
            Self::Semaphore => PLACES,
            _ => 1,
        }
    }
}

/// What is known about one key.
#[derive(Default)]
struct Ledger {
    holders: Vec<(Kind, Rc<LockGuard>)>,
    last_token: i64,
}

struct Schedule<'a> {
    store: &'a Store,
    seed: u64,
    kinds: &'static [Kind],
    ledgers: [RefCell<Ledger>; 2],
}

impl<'a> Schedule<'a> {
    fn new(store: &'a Store, seed: u64) -> Self {
        use Kind::{Fair, Mutex, Read, Semaphore, Write};
        let kinds: &[Kind] = match seed % 2 {
            0 => &[Mutex],
            _ if store.is_quorum() => &[Mutex, Read, Write],
            _ => &[Mutex, Fair, Read, Write, Semaphore],
        };
        Self {
            store,
            seed,
            kinds,
            ledgers: Default::default(),
        }
    }

    async fn run(self) {
        let clients: [Client; 3] = self.store.clients();
        println!(
            "{}: seed {}",
            std::thread::current().name().unwrap(),
            self.seed
        );
        let mut rng = Rng::with_seed(self.seed);
        let (mut saboteur, mut tasks) = (rng.fork(), Vec::new());
        for client in clients.iter().cycle().take(9) {
            tasks.push(self.task(client, rng.fork()));
        }
        let (_dead, _) = tokio::join!(self.dead_waiter(&mut saboteur), join_all(tasks));

        for key in 0..self.ledgers.len() {
            await_free(&clients[0], &key.to_string()).await;
        }
    }

    /// Joins a queue and is never heard from again. A process dies with its local queue, so this
    /// needs a client of its own.
    async fn dead_waiter(&self, rng: &mut Rng) -> Option<impl Sized + use<>> {
        self.store.is_shared().then_some(())?;
        sleep(ms(rng.u64(..100))).await;
        // If a grant is on its way, this lease ends it.
        let request = self.store.client().lock(0);
        let mut waiting = Box::pin(request.lease(Lease::Fixed(ms(500))).granted());
        let outcome = timeout(ms(rng.u64(1..20)), &mut waiting).await;
        outcome.is_err().then_some(waiting)
    }

    async fn task(&self, client: &Client, mut rng: Rng) {
        for _ in 0..if self.store.is_paused() { 25 } else { 15 } {
            let kind = *rng.choice(self.kinds).unwrap();
            let keys = rng.choice([&[0][..], &[0], &[1], &[1, 0]]).unwrap();
            let request = request(client, keys, kind);
            let brief = ms(rng.u64(..15));
            let outcome = match rng.u8(..20) {
                0..3 => request.attempt().await,
                3..6 => request.wait(brief).acquire().await,
                6..10 => match timeout(brief, request.granted()).await {
                    Ok(guard) => Ok(guard),
                    Err(_) => continue,
                },
                10 => {
                    let request = request.max_hold(ms(10) + brief);
                    self.overstay(keys, kind, request.granted().await).await;
                    continue;
                }
                _ => Ok(request.granted().await),
            };
            match outcome {
                Ok(guard) => self.hold(keys, kind, guard, &mut rng).await,
                Err(LockError::Busy { .. }) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    async fn hold(&self, keys: &[usize], kind: Kind, guard: LockGuard, rng: &mut Rng) {
        let guard = self.enter(keys, kind, guard);
        match rng.u64(..4) {
            0 => {}
            1 => tokio::task::yield_now().await,
            pause => sleep(ms(pause)).await,
        }
        let guard = self.leave(guard);
        if rng.bool() {
            guard.release().await.unwrap();
        }
    }

    async fn overstay(&self, keys: &[usize], kind: Kind, guard: LockGuard) {
        let guard = self.enter(keys, kind, guard);
        guard.lost().await;
        sleep(ms(5)).await;
        assert_fails!(self.leave(guard).release().await, LockError::Lost { .. });
    }

    fn enter(&self, keys: &[usize], kind: Kind, guard: LockGuard) -> Rc<LockGuard> {
        let guard = Rc::new(guard);
        for &key in keys {
            let ledger = &mut *self.ledgers[key].borrow_mut();
            let certain = ledger.holders.iter().filter(|(_, other)| !other.is_lost());
            let others: Vec<_> = certain.map(|&(kind, _)| kind).collect();
            if guard.is_lost() {
                break;
            }
            assert!(
                others.len() < kind.room() && others.iter().all(|&other| other == kind),
                "{kind:?} entered beside {others:?}"
            );
            if kind.room() == 1 {
                assert!(guard.token() > ledger.last_token, "a token fell");
                ledger.last_token = guard.token();
            }
            ledger.holders.push((kind, Rc::clone(&guard)));
        }
        guard
    }

    fn leave(&self, guard: Rc<LockGuard>) -> LockGuard {
        for ledger in &self.ledgers {
            let holders = &mut ledger.borrow_mut().holders;
            holders.retain(|(_, other)| !Rc::ptr_eq(other, &guard));
        }
        Rc::into_inner(guard).unwrap()
    }
}

fn request(client: &Client, keys: &[usize], kind: Kind) -> LockRequest {
    let request = match keys {
        &[key] => client.lock(key),
        _ => client.lock_all(keys),
    };
    match kind {
        Kind::Mutex => request,
        Kind::Fair => request.fair(),
        Kind::Read => request.read(),
        Kind::Write => request.write(),
        Kind::Semaphore => request.max_holders(PLACES),
    }
}

//! A holder learns of expiry first, and the watchdog keeps what should be kept.

use crate::prelude::*;

const BRIEF: Duration = ms(400);

#[test]
fn a_fixed_lease_is_lost_before_a_rival_enters() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let guard = holder.lock("key").lease(Lease::Fixed(BRIEF));
        let guard = guard.granted().await;
        assert!(guard.remaining() < BRIEF);
        let next = rival.lock("key").granted().await;
        assert!(guard.is_lost());
        assert_eq!(guard.remaining(), Duration::ZERO);
        guard.lost().await;
        assert_fails!(
            guard.release().await,
            LockError::Lost {
                reason: LostReason::Expired,
                ..
            }
        );
        holder.lock("key").assert_busy().await;
        next.release().await.unwrap();
    });
}

#[test]
fn the_default_lease_is_thirty_seconds_and_the_key_outlasts_it() {
    on(Stores::All, async |store| {
        let client = store.client();
        let guard = client.lock("key").granted().await;
        let ttl = client.inspect("key").await.unwrap().unwrap().ttl;
        assert!(ttl <= Duration::from_secs(30), "{ttl:?}");
        let remaining = guard.remaining();
        assert!(remaining > Duration::from_secs(25) && remaining < ttl);
    });
}

#[test]
fn a_body_is_never_polled_once_a_rival_may_enter() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let (dropped, rival_in) = (AtomicBool::new(false), AtomicBool::new(false));
        let guard = holder.lock("key").lease(Lease::Fixed(LEASE));
        let guard = guard.granted().await;
        let body = async {
            let _owned = OnDrop(|| dropped.store(true, SeqCst));
            while !rival_in.load(SeqCst) {
                sleep(ms(1)).await;
            }
        };
        let enter = async {
            let _guard = rival.lock("key").granted().await;
            rival_in.store(true, SeqCst);
        };
        let (outcome, ()) = tokio::join!(guard.run(body), enter);
        let error = assert_fails!(
            outcome,
            LockError::Lost {
                completed: false,
                reason: LostReason::Expired,
                ..
            }
        );
        assert!(!error.is_retryable());
        assert!(dropped.load(SeqCst));
    });
}

#[test]
fn a_lost_guard_starts_no_body() {
    on(Stores::All, async |store| {
        let client = store.client();
        let guard = client.lock("key").lease(Lease::Fixed(ms(200)));
        let guard = guard.granted().await;
        guard.lost().await;
        assert_fails!(
            guard.run(async { panic!("the body started") }).await,
            LockError::Lost {
                completed: false,
                ..
            }
        );
    });
}

#[test]
fn on_lost_finish_runs_the_body_to_its_end() {
    #[distributed_lock(key = "key", lease = BRIEF, on_lost = finish, guard = lock, client = client)]
    async fn outlive(client: &Client) -> Result<u8, LockError> {
        lock.lost().await;
        sleep(ms(20)).await;
        Ok(7)
    }

    on(Stores::All, async |store| {
        assert_eq!(outlive(&store.client()).await, Ok(7));
    });
}

#[test]
fn a_body_that_ends_after_its_key_was_taken_gets_lost() {
    #[distributed_lock(key = "key", client = client)]
    async fn robbed(client: &Client, thief: &Client) -> Result<(), LockError> {
        force(thief, "key").await;
        Ok(())
    }

    on(Stores::Shared, async |store| {
        let [client, thief] = store.clients();
        assert_fails!(
            robbed(&client, &thief).await,
            LockError::Lost {
                reason: LostReason::TakenAway,
                ..
            }
        );
    });
}

#[test]
fn every_kind_is_renewed_past_its_lease() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let mut requests = vec![
            holder.lock("mutex"),
            holder.lock("read").read(),
            holder.lock("write").write(),
            holder.lock("once").done_for(LEASE),
            holder.lock_all(["one", "two"]),
        ];
        let mut keys = vec!["mutex", "read", "write", "once", "one", "two"];
        if !store.is_quorum() {
            requests.push(holder.lock("semaphore").max_holders(1));
            requests.push(holder.lock("fair").fair());
            keys.extend(["semaphore", "fair"]);
        }
        let guards = join_all(requests.into_iter().map(|r| r.lease(RENEWED).granted())).await;
        sleep(LEASE * 2).await;
        for key in keys {
            rival.lock(key).write().assert_busy().await;
            assert!(rival.inspect(key).await.unwrap().unwrap().ttl <= LEASE);
        }
        for guard in guards {
            guard.release().await.unwrap();
        }
    });
}

#[test]
fn max_hold_ends_a_healthy_hold() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let (start, max_hold) = (Instant::now(), LEASE + ms(300));
        let guard = holder.lock("key").lease(RENEWED).max_hold(max_hold);
        let guard = guard.granted().await;
        assert_fails!(
            guard.run(pending::<()>()).await,
            LockError::Lost {
                reason: LostReason::MaxHold,
                completed: false,
                ..
            }
        );
        assert!((max_hold..max_hold + SLACK).contains(&start.elapsed()));
        // The guard is still alive, and must no longer be renewed.
        drop(rival.lock("key").granted().await);
    });
}

#[test]
fn a_key_that_is_taken_away_is_noticed_and_not_created_again() {
    on(Stores::All, async |store| {
        let [holder, operator] = store.clients();
        let guard = holder.lock("key").lease(RENEWED).granted().await;
        force(&operator, "key").await;
        assert_fails!(
            guard.run(pending::<()>()).await,
            LockError::Lost {
                reason: LostReason::TakenAway,
                ..
            }
        );
        sleep(LEASE / 2).await;
        assert_eq!(operator.inspect("key").await, Ok(None));
    });
}

#[test]
fn a_deposed_holder_leaves_its_successor_alone() {
    on(Stores::Shared, async |store| {
        let [old, new] = store.clients();
        let renewing = old.lock("renewed").lease(RENEWED).granted().await;
        let releasing = old.lock("released").granted().await;
        force(&new, "renewed").await;
        force(&new, "released").await;
        let successor = new.lock_all(["renewed", "released"]).granted().await;

        assert_fails!(releasing.release().await, LockError::Lost { .. });
        renewing.lost().await;
        assert_fails!(renewing.release().await, LockError::Lost { .. });
        for key in ["renewed", "released"] {
            assert!(new.inspect(key).await.unwrap().unwrap().ttl > LEASE);
        }
        successor.release().await.unwrap();
    });
}

#[test]
fn a_waiter_gets_a_whole_lease_of_its_own() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let lease = Lease::Fixed(Duration::from_secs(20));
        let wait_behind = async |key, waiter: &Client| {
            let guard = holder.lock(key).lease(lease).granted().await;
            let next = spawn_waiter(waiter, waiter.lock(key).lease(lease).granted()).await;
            sleep(LEASE).await;
            let released = Instant::now();
            guard.release().await.unwrap();
            let next = next.await.unwrap();
            // Only the allowance for clock drift may be missing.
            assert!(next.remaining() + released.elapsed() > ms(19_500));
        };
        wait_behind("local", &holder).await;
        wait_behind("remote", &rival).await;
    });
}

#[test]
fn a_lock_passed_to_a_waiter_is_kept() {
    on(Stores::All, async |store| {
        let [holder, rival] = store.clients();
        let guard = holder.lock("key").granted().await;
        let next = spawn_waiter(&rival, rival.lock("key").granted()).await;
        guard.release().await.unwrap();
        let next = next.await.unwrap();
        // Longer than a grant to a dead waiter may last.
        sleep(ms(1500)).await;
        holder.lock("key").assert_busy().await;
        next.release().await.unwrap();
    });
}

#[test]
fn a_blocked_runtime_costs_no_lock() {
    on(Stores::RealTime, async |store| {
        let [holder, rival] = store.clients();
        let guard = holder.lock("key").lease(RENEWED).granted().await;
        let body = async { std::thread::sleep(LEASE * 2) };
        guard.run(body).await.unwrap();
        rival.lock("key").assert_busy().await;
        guard.release().await.unwrap();
    });
}

//! The bugs that the simulator has found, each as a script. A seed would not do, since any change
//! to the engine gives it another trace.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, select};

use super::executor::Thread;
use super::network::{Blockage, Fate, Outage};
use super::process::Processes;
use super::scenario::Scenario;
use super::world::World;
use super::{Options, TIME_LIMIT};
use crate::{Client, Lease, LockError};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// A request and its reply that take this many milliseconds each.
fn answered(there: u32, back: u32) -> Fate {
    Fate::Answered {
        there: MILLISECOND * there,
        back: MILLISECOND * back,
        is_repeated: false,
    }
}

/// Runs the script in one process, with no workload and no faults but its own.
fn play<F>(nodes: usize, script: impl FnOnce(Arc<World>, Client) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let world = World::new(0, Options::default(), |_| Scenario::quiet(nodes));
    let processes = Processes::default();
    processes.start(&world);
    let script = script(Arc::clone(&world), processes.alive()[0].client());
    let job = world.begin_job();
    let main = async move {
        script.await;
        drop(job);
    };
    world.executor.spawn(Thread::WORLD, Box::pin(main));
    let has_ended = world.executor.run_until(TIME_LIMIT, || world.is_idle());
    processes.drop_clients();
    world.executor.clear();
    assert!(has_ended, "the script hangs");
}

fn block(world: &World, node: usize, blockage: Blockage, duration: Duration) {
    world.network.begin_outage(Outage {
        process: None,
        node: Some(node),
        blockage,
        until: world.now() + duration,
    });
}

#[test]
fn a_set_that_is_being_confirmed_fails_at_shutdown() {
    play(1, |world, client| async move {
        let request = client.lock_all(["a", "b"]).lease(Lease::Fixed(SECOND));
        let shut_down = async {
            while client.snapshot().holds.len() < 2 {
                world.executor.sleep(MILLISECOND / 100).await;
            }
            client.shutdown(SECOND).await;
        };
        let (acquired, ()) = join(request.acquire(), shut_down).await;
        assert!(
            matches!(acquired, Err(LockError::Unavailable { .. })),
            "{acquired:?}"
        );
    });
}

#[test]
fn a_node_that_missed_our_release_does_not_make_a_quorum_busy() {
    play(3, |world, client| async move {
        let guard = client.lock("a").acquire().await.unwrap();
        world.executor.sleep(MILLISECOND * 10).await;
        block(&world, 0, Blockage::LosesRequests, MILLISECOND);
        guard.release().await.unwrap();

        block(&world, 1, Blockage::RefusesConnections, SECOND * 10);
        let again = client.lock("a").wait(Duration::ZERO).acquire().await;
        assert!(!matches!(again, Err(LockError::Busy { .. })), "{again:?}");
    });
}

#[test]
fn a_late_completion_does_not_shorten_a_done_marker() {
    play(1, |world, client| async move {
        let job = || {
            client
                .lock("a")
                .done_for(SECOND * 5)
                .lease(Lease::Fixed(SECOND))
        };
        let first = job().acquire().await.unwrap();
        world.executor.sleep(SECOND * 2).await;
        let second = client
            .lock("a")
            .done_for(SECOND * 60)
            .acquire()
            .await
            .unwrap();
        second.complete().await.unwrap();
        first.complete().await.unwrap_err();

        world.executor.sleep(SECOND * 10).await;
        let third = job().acquire().await;
        assert!(matches!(third, Err(LockError::Done { .. })), "{third:?}");
    });
}

#[test]
fn a_hand_off_does_not_skip_an_earlier_waiter_that_is_asking_the_store() {
    play(1, |world, client| async move {
        let holder = client.lock("a").wait(Duration::ZERO).acquire().await;
        let token = async || client.lock("a").acquire().await.unwrap().token();
        let release = async {
            world.executor.sleep(MILLISECOND / 100).await;
            drop(holder.unwrap());
        };
        let ((first, second), ()) = join(join(token(), token()), release).await;
        assert!(first < second);
    });
}

#[test]
fn a_place_in_the_queue_is_withdrawn_even_if_it_outlasts_the_lease() {
    play(1, |world, client| async move {
        let holder = client.lock("a").acquire().await.unwrap();
        let brief = client.lock("a").lease(Lease::Fixed(MILLISECOND * 20));
        let outage = async {
            world.executor.sleep(MILLISECOND * 10).await;
            block(&world, 0, Blockage::RefusesConnections, MILLISECOND * 840);
            world.executor.sleep(MILLISECOND * 850).await;
        };
        let (refused, ()) = join(brief.wait(MILLISECOND * 50).acquire(), outage).await;
        refused.unwrap_err();
        holder.release().await.unwrap();

        let again = client.lock("a").wait(Duration::ZERO).acquire().await;
        assert!(again.is_ok(), "{again:?}");
    });
}

#[test]
fn a_release_that_our_own_overtakes_reports_no_loss() {
    play(3, |world, client| async move {
        let broken = Fate::Unanswered {
            runs: Vec::new(),
            fails_after: Some(MILLISECOND),
        };
        for node in 0..3 {
            world.network.script(node, broken.clone());
        }
        world.network.script(0, answered(1, 50));
        let guard = client.lock("a").acquire().await.unwrap();

        world.nodes[2].flush();
        world.network.script(0, answered(80, 1));
        assert_eq!(guard.release().await, Ok(()));
    });
}

#[test]
fn a_release_is_retried_for_as_long_as_a_late_attempt_may_hold_the_lock() {
    play(1, |world, client| async move {
        let late = Fate::Unanswered {
            runs: vec![SECOND * 3],
            fails_after: Some(MILLISECOND),
        };
        world.network.script(0, late);
        block(&world, 0, Blockage::RefusesConnections, SECOND * 3);
        let lock = || client.lock("a").wait(Duration::ZERO);
        let request = lock().lease(Lease::Fixed(SECOND));
        request.acquire().await.unwrap_err();

        world.executor.sleep(MILLISECOND * 3500).await;
        let again = lock().acquire().await;
        assert!(again.is_ok(), "{again:?}");
    });
}

#[test]
fn a_ticket_is_not_called_spent_while_a_later_key_may_be_on_its_way_back() {
    play(1, |world, client| async move {
        let guard = client.lock_all(["a", "b"]).acquire().await.unwrap();
        let ticket = guard.hand_over(SECOND * 60).await.unwrap();
        world.executor.sleep(SECOND).await;
        let rival = Processes::default();
        rival.start(&world);
        // The rival gets `a`, is dropped while it gets `b`, and is slow to give `b` back.
        for there in [1, 1, 1, 300] {
            world.network.script(0, answered(there, 1));
        }
        let resumed = rival.alive()[0].client().resume(&ticket);
        select(Box::pin(resumed), world.executor.sleep(MILLISECOND * 7 / 2)).await;

        world.executor.sleep(MILLISECOND * 20).await;
        let resumed = client.resume(&ticket).await;
        assert!(resumed.is_ok(), "{resumed:?}");
        rival.drop_clients();
    });
}

#[test]
fn a_vote_that_outlasts_a_pause_does_not_release_its_node() {
    play(3, |world, _| async move {
        let processes = Processes::default();
        processes.start(&world);
        let process = Arc::clone(&processes.alive()[0]);
        let first = process.client().lock("a").acquire().await.unwrap();
        world.executor.sleep(MILLISECOND * 10).await;
        block(&world, 0, Blockage::LosesRequests, MILLISECOND);
        first.release().await.unwrap();

        // Its vote on that node waits for the release.
        let _second = process.client().lock("a").acquire().await.unwrap();
        world.executor.sleep(MILLISECOND * 5).await;
        world.executor.pause(process.background, SECOND * 2);
        world.executor.sleep(SECOND * 2 + MILLISECOND * 400).await;
        assert_eq!(world.nodes[0].holders(0).0.len(), 1);
        processes.drop_clients();
    });
}

#[test]
fn a_slow_renewal_does_not_add_up_denials_from_different_times() {
    play(3, |world, client| async move {
        // Node 1 denies the first renewal since it has yet to grant, and node 0 once it has expired.
        world.network.script(1, answered(250, 1));
        let lease = Lease::Renewed(MILLISECOND * 600);
        let guard = client.lock("a").lease(lease).acquire().await.unwrap();
        world.executor.sleep(MILLISECOND * 20).await;
        world.network.script(0, answered(450, 1));
        world.executor.sleep(MILLISECOND * 200).await;
        block(&world, 0, Blockage::LosesRequests, SECOND);

        world.executor.sleep(SECOND).await;
        assert!(!guard.is_lost());
    });
}

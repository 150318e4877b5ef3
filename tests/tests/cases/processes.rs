//! Real processes that contend, die, freeze and make way for each other.

use std::process::Command;
use std::thread;

use lock_tests::{Process, eventually_blocking};

use crate::prelude::*;

/// Long enough to show that a waiter has not entered.
const A_WHILE: Duration = ms(300);

fn workers<const N: usize>(server: &Server) -> [Process; N] {
    let spawn = |_| Process::spawn(Command::new(env!("CARGO_BIN_EXE_worker")).arg(server.url()));
    std::array::from_fn(spawn)
}

/// Runs a workload in 4 processes of 16 tasks each.
fn work(name: &str, rounds: usize) -> Server {
    let server = Server::start();
    let workers: [_; 4] = workers(&server);
    for worker in &workers {
        worker.send(&format!("work {name} 16 {rounds}"));
    }
    for worker in &workers {
        worker.expect("ok");
    }
    server
}

fn ask(worker: &Process, kind: &str, lease: Duration) {
    worker.send(&format!("hold {kind} key {}", lease.as_millis()));
}

#[track_caller]
fn token(worker: &Process) -> i64 {
    worker.expect("held").parse().unwrap()
}

#[track_caller]
fn hold(worker: &Process, kind: &str, lease: Duration) -> i64 {
    ask(worker, kind, lease);
    token(worker)
}

#[track_caller]
fn queue(worker: &Process, kind: &str) {
    ask(worker, kind, PATIENCE);
    worker.send("await-waiting");
    worker.expect("waiting");
}

#[track_caller]
fn finish(worker: &Process) {
    worker.send("finish");
    worker.expect("ok");
}

#[test]
fn four_processes_lose_no_update_under_the_attribute_and_some_without_it() {
    let count = |name| work(name, 20).query::<usize>(("GET", "counter"));
    assert_eq!(count("mutex"), 4 * 16 * 20);
    assert!(count("unlocked") < 4 * 16 * 20);
}

#[test]
fn transfers_in_opposite_orders_lose_no_update() {
    let balances: Vec<i64> = work("transfer", 6).query(("MGET", "a", "b", "c"));
    assert_eq!(balances.iter().sum::<i64>(), 4 * 16 * 6);
}

#[test]
fn no_reader_runs_beside_a_writer() {
    let pair: [usize; 2] = work("read-write", 8).query(("MGET", "left", "right"));
    assert_eq!(pair, [4 * 4 * 8; 2]);
}

#[test]
fn a_semaphore_fills_and_never_overfills() {
    let crowds: Vec<usize> = work("semaphore", 4).query(("SMEMBERS", "crowds"));
    assert_eq!(crowds.into_iter().max(), Some(3));
}

#[test]
fn each_dated_job_runs_once() {
    let days: Vec<usize> = work("once", 10).query(("LRANGE", "days", 0, -1));
    assert_eq!(days, (0..10).collect::<Vec<_>>());
}

#[test]
fn a_killed_holders_lock_frees_within_its_lease() {
    let server = Server::start();
    let [holder, waiter] = workers(&server);
    let first = hold(&holder, "mutex", LEASE);
    queue(&waiter, "mutex");
    assert_eq!(waiter.line_within(LEASE + A_WHILE), None);
    holder.kill();
    let killed = Instant::now();
    assert!(server.query::<u128>(("PTTL", STORED)) <= LEASE.as_millis());
    assert!(token(&waiter) > first);
    assert!(killed.elapsed() < LEASE + SLACK);
}

#[test]
fn a_holder_that_is_stopped_past_its_lease_gets_lost() {
    let server = Server::start();
    let [holder, successor] = workers(&server);
    let first = hold(&holder, "mutex", LEASE);
    holder.pause();
    assert!(hold(&successor, "mutex", PATIENCE) > first);
    holder.send("finish");
    holder.resume();
    let error = holder.expect("error Lost");
    assert!(error.contains("completed: false"), "{error}");
    holder.send("shutdown 1000");
    holder.wait();
    finish(&successor);
}

#[test]
fn a_dead_reader_expires_while_a_live_one_carries_on() {
    let server = Server::start();
    let [dead, live, writer] = workers(&server);
    hold(&dead, "read", LEASE);
    hold(&live, "read", LEASE);
    dead.kill();
    queue(&writer, "mutex");
    assert_eq!(writer.line_within(LEASE + A_WHILE), None);
    finish(&live);
    assert!(writer.line_within(SLACK).unwrap().starts_with("held"));
}

#[test]
fn a_dead_holders_place_in_a_semaphore_comes_back() {
    let server = Server::start();
    let [dead, live, next, last] = workers(&server);
    hold(&dead, "one-of-two", LEASE);
    hold(&live, "one-of-two", LEASE);
    queue(&next, "one-of-two");
    dead.kill();
    assert!(next.line_within(LEASE + SLACK).unwrap().starts_with("held"));
    queue(&last, "one-of-two");
    assert_eq!(last.line_within(A_WHILE), None);
    finish(&live);
    token(&last);
}

#[test]
fn fair_waiters_enter_in_order_and_dead_ones_cost_about_a_second() {
    let server = Server::start();
    let [holder, waiters @ ..]: [_; 7] = workers(&server);
    hold(&holder, "fair", PATIENCE);
    for waiter in &waiters {
        queue(waiter, "fair");
    }
    let (dead, live) = waiters.split_at(3);
    dead.iter().for_each(Process::kill);
    finish(&holder);
    let released = Instant::now();
    for waiter in live {
        token(waiter);
        finish(waiter);
    }
    assert!(released.elapsed() < ms(1000) + SLACK);
}

#[test]
fn a_short_job_that_replicas_start_seconds_apart_runs_once() {
    let server = Server::start();
    let [first, later @ ..]: [_; 3] = workers(&server);
    hold(&first, "job", LEASE);
    thread::sleep(ms(10));
    finish(&first);
    for replica in later {
        thread::sleep(LEASE);
        ask(&replica, "job", LEASE);
        replica.expect("error Done");
    }
}

#[test]
fn a_waiting_replica_runs_the_job_of_a_winner_that_was_killed() {
    let server = Server::start();
    let [winner, second, third] = workers(&server);
    hold(&winner, "job", LEASE);
    queue(&second, "job");
    winner.kill();
    token(&second);
    queue(&third, "job");
    finish(&second);
    third.expect("error Done");
}

#[test]
fn a_new_process_gets_the_lock_as_soon_as_the_old_body_has_ended() {
    let server = Server::start();
    let [old, new] = workers(&server);
    hold(&old, "mutex", PATIENCE);
    queue(&new, "mutex");
    old.send("shutdown 700");
    assert!(new.line_within(ms(700) + SLACK).is_some());
    let error = old.expect("error Lost");
    assert!(error.contains("Shutdown"), "{error}");
    assert!(old.wait().success());
}

#[test]
fn a_new_process_waits_for_an_old_body_that_cannot_be_stopped() {
    let server = Server::start();
    let [new] = workers(&server);
    let old = Client::open(server.url()).unwrap();
    let guard = old.lock("key").wait(PATIENCE).acquire_blocking().unwrap();
    queue(&new, "mutex");
    thread::scope(|scope| {
        let outcome = guard.run_blocking(|| {
            scope.spawn(|| old.shutdown_blocking(ms(50)));
            eventually_blocking("the grace period ends", || guard.is_lost());
            assert_eq!(new.line_within(A_WHILE), None);
        });
        assert_fails!(outcome, LockError::Lost { .. });
        drop(guard);
    });
    assert!(new.line_within(SLACK).unwrap().starts_with("held"));
}

//! A client's wall clock plays no part. This needs `faketime`: run it with `scripts/test-clock.sh`.

use std::process::Command;
use std::time::{Instant, UNIX_EPOCH};

use lock_tests::locks::{LEASE, SLACK, ms};
use lock_tests::{Process, Server};

fn worker(server: &Server, hours_off: i64) -> Process {
    let worker = Process::spawn(
        Command::new("faketime")
            .args([
                "-m",
                "--exclude-monotonic",
                "-f",
                &format!("{hours_off:+}h"),
            ])
            .args([env!("CARGO_BIN_EXE_worker"), &server.url()]),
    );
    worker.send("clock");
    let theirs: i64 = worker.line().parse().unwrap();
    let ours = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
    assert!((theirs - ours - hours_off * 3600).abs() < 60);
    worker
}

#[test]
fn clients_whose_clocks_are_an_hour_off_lock_as_any_other() {
    let server = Server::start();
    let [ahead, behind] = [1, -1].map(|hours_off| worker(&server, hours_off));
    let mut last_token = 0_i64;
    let mut expect_turn = |worker: &Process| {
        let token = worker.expect("held").parse().unwrap();
        assert!(token > std::mem::replace(&mut last_token, token));
    };
    for (held, wanted) in [("mutex", "mutex"), ("fair", "fair"), ("read", "mutex")] {
        for (holder, waiter) in [(&ahead, &behind), (&behind, &ahead)] {
            holder.send(&format!("hold {held} key {}", LEASE.as_millis()));
            expect_turn(holder);
            waiter.send(&format!("hold {wanted} key {}", LEASE.as_millis()));
            assert_eq!(waiter.line_within(LEASE + ms(200)), None);
            assert!(server.query::<u128>(("PTTL", "lock:key")) <= LEASE.as_millis());

            holder.send("finish");
            holder.expect("ok");
            let released = Instant::now();
            expect_turn(waiter);
            assert!(released.elapsed() < SLACK);
            waiter.send("finish");
            waiter.expect("ok");
        }
    }
}

//! A short schedule of faults on each topology, and the planted bugs that its checker must catch.

use std::process::{Command, Stdio};

use parking_lot::RwLock;

/// A whole schedule keeps most of two cores busy. Beside another, its round trips can outlast its leases.
static MACHINE: RwLock<()> = RwLock::new(());

/// Whether the run passed, and its report.
fn fault_test(args: [&str; 2]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fault-test"));
    let output = command
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    println!("{report}");
    (output.status.success(), report)
}

macro_rules! survives {
    ($($topology:ident),*) => {$(
        #[test]
        fn $topology() {
            let _alone = super::MACHINE.write();
            assert!(super::fault_test(["short", stringify!($topology)]).0);
        }
    )*};
}

macro_rules! catches {
    ($($bug:ident => $($violation:ident)&+,)*) => {$(
        #[test]
        fn $bug() {
            let _shared = super::MACHINE.read();
            let bug = stringify!($bug).replace('_', "-");
            let (passed, report) = super::fault_test(["plant", &bug]);
            assert!(!passed);
            $(assert!(report.contains(concat!("VIOLATION ", stringify!($violation))));)+
        }
    )*};
}

mod every_fault_leaves_no_violation_on {
    survives!(standalone, tls, sentinel, cluster, quorum);
    survives!(postgres, postgres_with_standby);
}

mod the_checker_catches {
    catches! {
        release_without_owner_check => Overlap,
        early_expiry => Overlap,
        no_restart_delay => Overlap,
        token_from_client_clock => TokenDidNotRise,
        unchecked_write => StaleWrite,
        writer_only_reads => Overlap,
        extra_place => Overlap,
        unfair_queue => QueueJumped,
        no_done_marker => RanAgain,
        unlogged_tables => MarkerLost,
        ignored_wait => OverlongAcquire,
        leaked_guard => NoProgress & Leftover,
    }
}

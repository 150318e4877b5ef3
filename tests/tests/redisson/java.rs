//! Steers the Java driver in `tests/redisson`.

use std::env;
use std::process::Command;
use std::time::Duration;

use lock_tests::Process;

/// The lease that Redisson's watchdog renews, and ours where a test is about leases.
pub const LEASE: Duration = Duration::from_secs(2);

/// Outlasts the test, so that its end cannot stand in for a wake-up.
pub const LONG_LEASE: Duration = Duration::from_secs(600);

pub fn version() -> String {
    env::var("REDISSON_VERSION").expect("scripts/test-redisson.sh runs these tests")
}

/// A JVM with one Redisson client and one lock name. Whatever Redisson logs as a warning or an
/// error comes as an unexpected line, and fails the test.
pub struct Java {
    pub process: Process,
    name: String,
}

impl Java {
    pub fn start(topology: &str, url: &str, name: &str, lease: Duration) -> Self {
        let build = format!("redisson/target/{}", version());
        let process = Process::spawn(
            Command::new("java")
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"])
                .arg(format!("{build}/classes:{build}/lib/*"))
                .args(["interop.Driver", topology, url])
                .arg(lease.as_millis().to_string()),
        );
        process.expect("ready");
        let name = name.to_owned();
        Self { process, name }
    }

    /// Sends a command without waiting for its answer.
    pub fn begin(&self, verb: &str, kind: &str, number: u128) {
        let line = format!("{verb} {kind} {number} {}", self.name);
        self.process.send(&line);
    }

    #[track_caller]
    pub fn tell(&self, verb: &str, kind: &str) {
        self.begin(verb, kind, 0);
        self.process.expect("ok");
    }

    #[track_caller]
    pub fn ask(&self, verb: &str, kind: &str, time: Duration) -> bool {
        self.begin(verb, kind, time.as_millis());
        let line = self.process.line();
        line.parse().unwrap_or_else(|_| panic!("Java: {line}"))
    }

    #[track_caller]
    pub fn try_lock(&self, kind: &str) -> bool {
        self.ask("try", kind, Duration::ZERO)
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        // One more exchange shows what was logged since the last.
        if self.process.is_running() && !std::thread::panicking() {
            self.tell("stop", "mutex");
        }
    }
}

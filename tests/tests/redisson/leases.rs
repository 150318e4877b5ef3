//! Each side's watchdog keeps its lock from the other, for as long as its process lives.

use std::time::Instant;

use lock_runtime::{Lease, LockError};
use lock_tests::locks::{Ask, SLACK};
use lock_tests::{PATIENCE, assert_fails};

use crate::java::LEASE;
use crate::scene::Scene;

on_each_topology! {
    our_watchdog_holds_against_java,
    javas_watchdog_holds_against_us,
    our_readers_lease_is_renewed_for_java_to_see,
    a_killed_rust_holder_frees_the_lock_for_java,
    a_killed_java_holder_frees_the_lock_for_us,
}

async fn our_watchdog_holds_against_java(scene: Scene) {
    let java = scene.java();
    let guard = scene
        .lock("mutex")
        .lease(Lease::Renewed(LEASE))
        .granted()
        .await;
    assert!(!java.ask("try", "mutex", LEASE * 5));
    guard.release().await.unwrap();
}

async fn javas_watchdog_holds_against_us(scene: Scene) {
    let java = scene.java_with(&scene.whole_key, LEASE);
    assert!(java.try_lock("mutex"));
    let attempts = scene.lock("mutex").wait(LEASE * 5).acquire().await;
    assert_fails!(attempts, LockError::Busy { .. });
    java.tell("unlock", "mutex");
}

/// A Java reader that leaves frees the lock, unless it finds another reader's own lease.
async fn our_readers_lease_is_renewed_for_java_to_see(scene: Scene) {
    let java = scene.java();
    let guard = scene
        .lock("read")
        .lease(Lease::Renewed(LEASE))
        .granted()
        .await;
    assert!(java.try_lock("read"));
    tokio::time::sleep(LEASE * 2).await;
    java.tell("unlock", "read");
    assert!(!java.ask("try", "write", LEASE));
    guard.release().await.unwrap();
}

async fn a_killed_rust_holder_frees_the_lock_for_java(scene: Scene) {
    let java = scene.java();
    let holder = scene.rust(&format!("hold mutex {} {}", scene.key, LEASE.as_millis()));
    holder.expect("held");
    assert!(!java.try_lock("mutex"));
    holder.kill();
    let killed = Instant::now();
    assert!(java.ask("try", "mutex", PATIENCE / 2));
    assert!(killed.elapsed() < LEASE + SLACK, "{:?}", killed.elapsed());
}

async fn a_killed_java_holder_frees_the_lock_for_us(scene: Scene) {
    let java = scene.java_with(&scene.whole_key, LEASE);
    assert!(java.try_lock("mutex"));
    scene.lock("mutex").assert_busy().await;
    java.process.kill();
    let killed = Instant::now();
    let _guard = scene.lock("mutex").granted().await;
    assert!(killed.elapsed() < LEASE + SLACK, "{:?}", killed.elapsed());
}

//! Each side wakes the other, and neither starves it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use lock_runtime::Lease;
use lock_tests::locks::Ask;
use lock_tests::{PATIENCE, eventually};
use tokio::task::spawn_blocking;

use crate::java::LONG_LEASE;
use crate::scene::Scene;

on_each_topology! {
    our_release_wakes_java,
    javas_release_wakes_us,
    java_gets_a_key_that_rust_keeps_hot,
    rust_gets_a_key_that_java_keeps_hot,
}

/// A holder's kind, and that of a waiter whom it keeps out.
const RIVALS: [(&str, &str); 4] = [
    ("mutex", "mutex"),
    ("write", "write"),
    ("write", "read"),
    ("read", "write"),
];

const PROMPTLY: Duration = Duration::from_secs(1);
const TRIES: usize = 10;
/// Between tries, so that the other side has the key to itself again.
const REST: Duration = Duration::from_millis(50);

async fn our_release_wakes_java(scene: Scene) {
    let java = scene.java();
    for (holder, waiter) in RIVALS.into_iter().chain([("semaphore", "mutex")]) {
        let guard = scene
            .lock(holder)
            .lease(Lease::Fixed(LONG_LEASE))
            .granted()
            .await;
        scene.start_java_waiter(&java, waiter).await;
        guard.release().await.unwrap();
        // Without a message, Java would sleep for the lease that it saw.
        java.process.expect("ok");
        java.tell("unlock", waiter);
    }
}

async fn javas_release_wakes_us(scene: Scene) {
    let mut java = scene.java();
    for (holder, waiter) in RIVALS {
        scene.await_listener(holder, false, false).await;
        assert!(java.try_lock(holder));
        let (sender, granted) = mpsc::channel();
        let request = scene.lock(waiter).wait_forever();
        tokio::spawn(async move { sender.send(request.acquire().await) });
        scene
            .await_listener(holder, scene.java_is_sharded(), true)
            .await;

        // Our waiters poll on tokio's clock, which stands still while a blocking task runs.
        tokio::time::pause();
        let paused_at = tokio::time::Instant::now();
        let unlock = move || {
            let early = granted.recv_timeout(Duration::from_millis(300));
            assert!(early.is_err(), "{waiter} got in beside Java's {holder}");
            java.tell("unlock", holder);
            (java, granted.recv_timeout(PATIENCE))
        };
        let guard;
        (java, guard) = spawn_blocking(unlock).await.unwrap();
        assert_eq!(paused_at.elapsed(), Duration::ZERO);
        tokio::time::resume();
        let guard = guard.expect("a message wakes the waiter").unwrap();
        guard.release().await.unwrap();
    }
}

/// Waits until several holders have been seen.
async fn await_hot(scene: &Scene) {
    let mut seen = std::collections::HashSet::new();
    eventually("the key changes hands", async || {
        let lock = scene.client.inspect(scene.key).await.unwrap();
        seen.extend(
            lock.into_iter()
                .flat_map(|lock| lock.holders)
                .map(|holder| holder.id),
        );
        seen.len() > 2
    })
    .await;
}

async fn java_gets_a_key_that_rust_keeps_hot(mut scene: Scene) {
    let java = scene.java();
    scene.run_alone().await;
    // The first call loads Java's classes.
    assert!(java.try_lock("mutex"));
    java.tell("unlock", "mutex");

    let rust = [(); 2].map(|()| scene.rust(&format!("hammer {} 8", scene.key)));
    await_hot(&scene).await;
    for _ in 0..TRIES {
        assert!(
            java.ask("try", "mutex", PROMPTLY),
            "Java waited for a second"
        );
        java.tell("unlock", "mutex");
        tokio::time::sleep(REST).await;
    }
    assert!(rust.iter().all(lock_tests::Process::is_running));
}

async fn rust_gets_a_key_that_java_keeps_hot(mut scene: Scene) {
    let java = scene.java();
    scene.run_alone().await;
    java.tell("hammer", "mutex");
    await_hot(&scene).await;
    for _ in 0..TRIES {
        let start = Instant::now();
        let guard = scene.lock("mutex").granted().await;
        assert!(start.elapsed() < PROMPTLY, "waited {:?}", start.elapsed());
        guard.release().await.unwrap();
        tokio::time::sleep(REST).await;
    }
    java.tell("stop", "mutex");
    java.tell("join", "mutex");
}

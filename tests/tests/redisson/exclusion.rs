//! One side keeps the other out.

use std::time::Duration;

use futures_util::future::join_all;
use lock_runtime::{Lease, LockError};
use lock_tests::locks::{Ask, force};
use lock_tests::{PATIENCE, assert_fails};
use redis::TypedCommands;
use tokio::time::timeout;

use crate::java::{LEASE, LONG_LEASE};
use crate::scene::Scene;

on_each_topology! {
    no_increment_is_lost,
    no_increment_is_lost_with_a_fenced_lock,
    a_java_hold_lasts_until_its_last_unlock,
    javas_force_unlock_ends_in_lost,
    a_forced_release_frees_a_java_hold,
    javas_fair_lock_and_our_mutex_exclude_each_other,
    a_name_without_the_prefix_excludes_nobody,
    a_hash_tag_and_spaces_in_the_name_change_nothing,
    an_error_in_redissons_log_would_be_noticed,
}

async fn no_increment_is_lost(scene: Scene) {
    count_together(&scene, "mutex").await;
}

async fn no_increment_is_lost_with_a_fenced_lock(scene: Scene) {
    count_together(&scene, "fenced").await;
}

async fn count_together(scene: &Scene, kind: &str) {
    const EACH_SIDE: u32 = 5000;
    const TASKS: u32 = 4;
    let java = scene.java();
    let counter = format!("{}:count", scene.whole_key);
    let server = scene.server_of(&counter);
    server.run(("SET", &counter, 0));

    // Java starts behind a Rust holder, so that neither side is done before the other begins.
    let gate = scene.lock(kind).granted().await;
    java.begin("count", kind, EACH_SIDE.into());
    java.process.expect("ok");
    scene
        .await_listener(kind, scene.java_is_sharded(), true)
        .await;
    gate.release().await.unwrap();

    let task = async |_| {
        let mut connection = server.connect().unwrap();
        let mut seen = Vec::new();
        for _ in 0..EACH_SIDE / TASKS {
            let guard = scene.lock(kind).granted().await;
            let count = connection.get_int(&counter).unwrap().unwrap();
            tokio::task::yield_now().await;
            connection.set(&counter, count + 1).unwrap();
            guard.release().await.unwrap();
            seen.push(count);
        }
        seen
    };
    let mut seen = join_all((0..TASKS).map(task)).await.concat();
    java.begin("join", kind, 0);
    assert_eq!(
        java.process.line_within(PATIENCE * 5).as_deref(),
        Some("ok")
    );

    assert_eq!(server.query::<u32>(("GET", &counter)), 2 * EACH_SIDE);
    seen.sort_unstable();
    let java_came_between = seen.windows(2).any(|pair| pair[1] > pair[0] + 1);
    assert!(java_came_between, "the two sides never took turns");
}

async fn a_java_hold_lasts_until_its_last_unlock(scene: Scene) {
    let java = scene.java();
    for _ in 0..3 {
        assert!(java.try_lock("mutex"));
    }
    for _ in 0..3 {
        scene.lock("mutex").assert_busy().await;
        java.tell("unlock", "mutex");
    }
    scene.lock("mutex").assert_free().await;
}

async fn javas_force_unlock_ends_in_lost(scene: Scene) {
    let java = scene.java();
    let guard = scene
        .lock("mutex")
        .lease(Lease::Renewed(LEASE * 3))
        .granted()
        .await;
    assert!(java.ask("force", "mutex", Duration::ZERO));
    assert!(java.try_lock("mutex"));

    let body = guard.run(std::future::pending::<()>());
    let outcome = timeout(PATIENCE, body).await.expect("the loss is noticed");
    assert_fails!(
        outcome,
        LockError::Lost {
            completed: false,
            ..
        }
    );
    assert_fails!(guard.release().await, LockError::Lost { .. });
    assert!(java.ask("held", "mutex", Duration::ZERO));
}

async fn a_forced_release_frees_a_java_hold(scene: Scene) {
    let (holder, waiter) = (scene.java(), scene.java());
    assert!(holder.try_lock("mutex"));
    scene.start_java_waiter(&waiter, "mutex").await;

    force(&scene.client, scene.key).await;
    waiter.process.expect("ok");
    assert!(!holder.ask("held", "mutex", Duration::ZERO));
}

async fn javas_fair_lock_and_our_mutex_exclude_each_other(scene: Scene) {
    let java = scene.java();
    assert!(java.try_lock("fair"));
    scene.lock("mutex").assert_busy().await;
    java.tell("unlock", "fair");

    let _guard = scene.lock("mutex").granted().await;
    assert!(!java.try_lock("fair"));
}

async fn a_name_without_the_prefix_excludes_nobody(scene: Scene) {
    let java = scene.java_with(scene.key, LONG_LEASE);
    assert!(java.try_lock("mutex"));
    scene.lock("mutex").assert_free().await;

    let unprefixed = scene
        .servers
        .access(None)
        .builder()
        .prefix("")
        .build()
        .unwrap();
    unprefixed.lock(scene.key).assert_busy().await;
}

async fn a_hash_tag_and_spaces_in_the_name_change_nothing(scene: Scene) {
    let key = "order {42} of many";
    let java = scene.java_with(&format!("lock:{key}"), LONG_LEASE);
    let guard = scene
        .client
        .lock(key)
        .lease(Lease::Fixed(LONG_LEASE))
        .granted()
        .await;
    java.begin("lock", "mutex", LONG_LEASE.as_millis());
    assert_eq!(java.process.line_within(Duration::from_secs(1)), None);

    guard.release().await.unwrap();
    java.process.expect("ok");
    scene.client.lock(key).assert_busy().await;
}

async fn an_error_in_redissons_log_would_be_noticed(scene: Scene) {
    let java = scene.java();
    let _guard = scene.lock("mutex").granted().await;
    scene.start_java_waiter(&java, "mutex").await;

    let publish = if scene.java_is_sharded() {
        "SPUBLISH"
    } else {
        "PUBLISH"
    };
    let server = scene.server_of(&scene.whole_key);
    server.run((publish, scene.channel("mutex"), "not a number"));
    java.process.expect("logged");
    java.process.kill();
}

//! When the Redis store releases a mutex with plain commands, and when the script follows.

use std::time::Duration;

use lock_tests::{PATIENCE, Proxy, Server, eventually_blocking};

use super::backend::{Backend, Client};
use crate::store::{Acquisition, Kind, Release};

const HOUR: Duration = Duration::from_secs(3600);

struct Scene {
    backend: Backend,
    holder: Client,
    rival: Client,
}

/// The commands of one release that reached the server.
#[derive(Debug, PartialEq, Eq)]
struct Sent {
    plain: usize,
    scripts: usize,
}

impl Scene {
    fn new() -> Self {
        let backend = Backend::redis_behind(|server| Proxy::start(server.addr()));
        let [holder, rival] = [1, 2].map(|id| backend.client(id));
        Self {
            backend,
            holder,
            rival,
        }
    }

    fn server(&self) -> &Server {
        &self.backend.servers()[0]
    }

    fn proxy(&self) -> &Proxy {
        let Backend::Redis(_, Some(proxy)) = &self.backend else {
            unreachable!("it was made with a proxy");
        };
        proxy
    }

    /// Has this command answered with the error, unless a script calls it.
    fn refuse(&self, command: &'static str, error: &'static str) {
        self.proxy().rewrite(move |request| {
            if request[0] == command.as_bytes() {
                *request = ["EVAL", "return {err = ARGV[1]}", "0", error]
                    .map(Vec::from)
                    .into();
            }
        });
    }

    fn hold(&self, key: &str) -> Acquisition {
        self.holder.hold(key, Kind::Mutex, HOUR)
    }

    /// The lock must be held.
    fn release(&self, release: Release) -> Sent {
        let counts = || ["HDEL", "EVALSHA"].map(|name| self.proxy().count(name));
        let before = counts();
        assert!(self.holder.send(release));
        let after = counts();
        Sent {
            plain: after[0] - before[0],
            scripts: after[1] - before[1],
        }
    }

    /// Subscribes as one of Redisson's waiters for `key` does.
    fn listen(&self, key: &str) -> redis::Connection {
        let mut listener = self.server().connect().unwrap();
        listener.set_read_timeout(Some(PATIENCE)).unwrap();
        let channel = format!("redisson_lock__channel:{{lock:{key}}}");
        let subscribe = redis::cmd("SUBSCRIBE").arg(channel).get_packed_command();
        listener.send_packed_command(&subscribe).unwrap();
        listener.recv_response().unwrap();
        listener
    }
}

impl Acquisition {
    fn brief_release(&self) -> Release {
        Release {
            is_brief: true,
            ..self.release()
        }
    }
}

const fn sent(plain: usize, scripts: usize) -> Sent {
    Sent { plain, scripts }
}

#[test]
fn only_a_brief_hold_is_released_without_a_script() {
    let scene = Scene::new();
    assert_eq!(scene.release(scene.hold("key").brief_release()), sent(1, 0));
    assert!(!scene.server().exists("lock:key"));

    let long = scene.hold("key").release();
    assert_eq!(scene.release(long), sent(0, 1));
}

#[test]
fn an_unexpected_waiter_has_the_lock_by_the_time_the_release_returns() {
    let scene = Scene::new();
    // On a busy machine, the waiter's place may lapse first.
    eventually_blocking("the lock is passed", || {
        let key = fastrand::u64(..).to_string();
        let (held, waiter) = (scene.hold(&key), Acquisition::fresh(&key, Kind::Mutex));
        scene.rival.refused(waiter.queued_attempt(HOUR));
        scene.release(held.brief_release()) == sent(1, 1)
            && scene.server().exists(&format!("lock:{key}"))
    });
}

#[test]
fn a_contended_key_goes_straight_to_the_script_for_a_while() {
    let scene = Scene::new();
    let listener = scene.listen("key");
    let cycle = || scene.release(scene.hold("key").brief_release());
    assert_eq!(cycle(), sent(1, 1));
    eventually_blocking("the round trip is saved", || cycle() == sent(0, 1));
    drop(listener);
    eventually_blocking("that is forgotten", || cycle() == sent(1, 0));
}

#[test]
fn our_waiters_stand_back_for_an_unexpected_one_of_redissons() {
    let scene = Scene::new();
    // The note lasts for only 100 ms.
    eventually_blocking("the release leaves its note", || {
        let key = fastrand::u64(..).to_string();
        let _listener = scene.listen(&key);
        let waiters = [b"lock:\xFFwaiters:lock:", key.as_bytes()].concat();
        scene.release(scene.hold(&key).brief_release()) == sent(1, 1)
            && (scene.server()).query::<bool>(("HEXISTS", waiters, "stood back"))
    });
}

#[test]
fn behind_a_proxy_that_refuses_publish_the_script_wakes_redisson() {
    let scene = Scene::new();
    scene.refuse("PUBLISH", "ERR unknown command 'PUBLISH'");
    let mut listener = scene.listen("key");
    assert_eq!(scene.release(scene.hold("key").brief_release()), sent(1, 1));
    listener.recv_response().expect("it is woken");
    assert_eq!(
        scene.release(scene.hold("other").brief_release()),
        sent(0, 1)
    );
}

#[test]
fn a_removal_that_a_proxy_answers_with_an_error_is_not_taken_for_a_loss() {
    let scene = Scene::new();
    scene.proxy().rewrite(|request| {
        if request[0] == b"HDEL" {
            let script =
                "redis.call('HDEL', KEYS[1], ARGV[1]) return {err = 'ERR upstream timeout'}";
            request.splice(..1, ["EVAL", script, "1"].map(Vec::from));
        }
    });
    assert_eq!(scene.release(scene.hold("key").brief_release()), sent(1, 1));
    assert!(!scene.server().exists("lock:key"));
}

#[test]
fn a_loss_is_reported_behind_a_proxy_that_refuses_the_removal() {
    for error in [
        "ERR unknown command 'HDEL'",
        "ERR command not allowed",
        "ERR HDEL is not supported",
    ] {
        let scene = Scene::new();
        let held = scene.hold("key");
        scene.refuse("HDEL", error);
        scene.server().run(("DEL", "lock:key"));
        assert!(!scene.holder.send(held.brief_release()), "{error}");
    }
}

#[test]
fn the_report_of_a_loss_depends_on_no_script() {
    let scene = Scene::new();
    let (held, _listener) = (scene.hold("key"), scene.listen("key"));
    let scripts = scene.proxy().script_calls();
    scene.server().run(("DEL", "lock:key"));
    assert!(!scene.holder.send(held.brief_release()));
    assert_eq!(scene.proxy().script_calls(), scripts);
}

#[test]
fn a_key_that_was_overwritten_is_reported_as_gone() {
    let scene = Scene::new();
    let held = scene.hold("key");
    scene.server().run(("SET", "lock:key", "data"));
    assert!(!scene.holder.send(held.brief_release()));
    assert_eq!(scene.server().query::<String>(("GET", "lock:key")), "data");
}

#[test]
fn a_waiter_is_told_if_redisson_takes_the_lock_before_the_script_follows() {
    let scene = Scene::new();
    scene.proxy().rewrite(|request| {
        if request[0] == b"PUBLISH" && request[1].ends_with(b"{lock:key}") {
            let lock = "redis.call('HSET', KEYS[1], 'java:1', 1) redis.call('PEXPIRE', KEYS[1], 60000) return 0";
            *request = ["EVAL", lock, "1", "lock:key"].map(Vec::from).into();
        }
    });
    // A notice for the script's own client comes with its reply.
    let (signals, waiter) = (
        &scene.holder.identity.signals,
        Acquisition::fresh("key", Kind::Mutex),
    );
    eventually_blocking("it is told", || {
        scene.server().run("FLUSHALL");
        let held = scene.hold("key");
        // Through a twin, or the holder would know of the contention.
        scene.backend.client(1).refused(waiter.queued_attempt(HOUR));
        signals.take_unheard();
        scene.release(held.brief_release()) == sent(1, 1)
            && signals.take_unheard().contains(&waiter.id)
    });
}

#[test]
fn a_release_that_was_cut_short_wakes_redisson_when_it_is_repeated() {
    let scene = Scene::new();
    let (held, mut listener) = (scene.hold("key"), scene.listen("key"));
    scene.server().run(("DEL", "lock:key"));
    assert!(!scene.holder.send(held.release()));
    // The subscriber may be one of our own waiters, so a release that held nothing holds up nobody.
    assert_eq!(
        scene
            .server()
            .keys()
            .iter()
            .find(|key| key.contains("waiters")),
        None
    );
    listener.recv_response().expect("it is woken");
}

#[cfg(feature = "cluster")]
#[test]
fn a_release_that_reaches_a_demoted_primary_goes_on_to_its_successor() {
    let cluster = lock_tests::Cluster::start(1);
    let client = Client::of_url(&cluster.url());
    let held = client.hold("key", Kind::Mutex, HOUR);
    let primary = cluster.owner("lock:key");
    let successor = cluster.fail_over(primary);
    eventually_blocking("it is demoted", || !primary.is_primary());
    assert!(client.send(held.brief_release()));
    assert!(!successor.exists("lock:key"));
}

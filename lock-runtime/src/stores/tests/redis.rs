//! What the Redis store does beyond the laws.

use std::time::Duration;

use futures_util::future::join_all;
use lock_tests::eventually_blocking;

use super::backend::{Backend, Client};
use super::scene::taking_over;
use crate::env::background;
use crate::store::{Acquisition, Kind, QUEUE_TTL, Release, Renewal, Takeover, TicketFate, Verdict};

const HOUR: Duration = Duration::from_secs(3600);
const KINDS: [Kind; 4] = [Kind::Mutex, Kind::Read, Kind::Write, Kind::Semaphore(2)];

#[test]
fn a_check_writes_nothing() {
    let backend = Backend::redis();
    let (client, server) = (backend.client(1), &backend.servers()[0]);
    let holds = KINDS.map(|kind| client.hold(&kind.to_string(), kind, HOUR));
    let changes = || server.info::<u64>("rdb_changes_since_last_save").unwrap();
    let before = changes();
    for hold in holds {
        assert!(client.send(hold.check()));
    }
    assert_eq!(changes(), before);
}

#[test]
fn a_check_restores_what_redissons_reader_has_shortened() {
    let backend = Backend::redis();
    let (client, server) = (backend.client(1), &backend.servers()[0]);
    let reader = client.hold("key", Kind::Read, HOUR);
    let mut keys = server.keys();
    keys.retain(|key| key == "lock:key" || key.contains("rwlock_timeout"));
    assert_eq!(keys.len(), 2);
    for key in &keys {
        server.run(("PEXPIRE", key, 60_000));
        assert!(client.send(reader.check()));
        let ttl = server.query::<u64>(("PTTL", key));
        assert!((3_500_000..=3_600_000).contains(&ttl), "{key}: {ttl}");
    }
}

#[test]
fn renewals_that_share_a_call_raise_the_stamp_above_the_highest() {
    let backend = Backend::redis();
    let (client, server) = (backend.client(1), &backend.servers()[0]);
    let holds = ["a", "b", "c"].map(|key| client.hold(key, Kind::Mutex, HOUR));
    client.send(holds[0].check());
    let highest = 1 << 52;
    let renewals = holds.iter().zip([1, highest, 2]).map(|(hold, stamp)| {
        client.store.renew(Renewal {
            min_stamp: Some(stamp),
            ..hold.check()
        })
    });
    let calls = server.calls("evalsha");
    // On the runtime's own thread, all three are queued before any is sent.
    let answers = background::handle().spawn(join_all(renewals));
    let answers = background::block_on(answers).unwrap();
    assert!(answers.into_iter().all(Result::unwrap));
    assert_eq!(server.calls("evalsha"), calls + 1);
    assert!(client.granted(Acquisition::fresh("next", Kind::Mutex).attempt(HOUR)) > highest);
}

#[test]
fn redissons_channel_is_watched_only_while_a_waiter_is_behind_redisson() {
    let backend = Backend::redis();
    let (client, server) = (backend.client(1), &backend.servers()[0]);
    let is_watched = || {
        let command = ("PUBSUB", "NUMSUB", "redisson_lock__channel:{lock:key}");
        server.query::<(String, u32)>(command).1 > 0
    };
    let wait_behind_redisson = || {
        server.run(("DEL", "lock:key"));
        server.run((
            "HSET",
            "lock:key",
            "8743c9c0-0795-4907-87fd-6c719a6b4586:1",
            1,
        ));
        server.run(("PEXPIRE", "lock:key", 600_000));
        let waiter = Acquisition::fresh("key", Kind::Mutex);
        eventually_blocking("the channel is watched", || {
            client.refused(waiter.queued_attempt(HOUR));
            is_watched()
        });
        waiter
    };

    client.send(wait_behind_redisson().release());
    eventually_blocking("a release ends the watch", || !is_watched());

    let waiter = wait_behind_redisson();
    server.run(("DEL", "lock:key"));
    eventually_blocking("a grant ends the watch", || {
        client.send(waiter.queued_attempt(HOUR));
        !is_watched()
    });

    wait_behind_redisson();
    eventually_blocking("silence ends the watch", || !is_watched());
}

/// Passes a new key down a queue, to a waiter of `last` that has answered the notice that it is next.
/// Returns that waiter and the stamp before its own, or `None` if a busy machine upset the order.
/// `meanwhile` runs before the lock is passed to it.
fn pass_to_ready_waiter(
    backend: &Backend,
    [others, last]: &[Client; 2],
    meanwhile: impl FnOnce(),
) -> Option<(Acquisition, u64)> {
    let key = fastrand::u64(..).to_string();
    let first = others.hold(&key, Kind::Mutex, HOUR);
    let [second, third] = [(); 2].map(|()| Acquisition::fresh(&key, Kind::Mutex));
    eventually_blocking("signals are promised", || {
        others.refused(second.queued_attempt(HOUR));
        matches!(last.send(third.queued_attempt(HOUR)), Verdict::Refused(it) if it.will_signal)
    });
    let signals = &last.identity.signals;
    let listener = signals.listen(third.id, signals.broadcasts());
    let await_notice = || {
        background::block_on(async { tokio::time::timeout(QUEUE_TTL, listener.woken()).await }).ok()
    };
    others.send(first.release());
    await_notice()?;
    let Verdict::Granted { stamp, .. } = others.send(second.queued_attempt(HOUR)) else {
        return None;
    };
    last.refused(third.queued_attempt(HOUR));
    let waiters = [b"lock:\xFFwaiters:lock:", key.as_bytes()].concat();
    let entries = backend.servers()[0].query::<Vec<String>>(("HVALS", waiters));
    entries.iter().find(|entry| entry.split(' ').count() == 6)?;
    meanwhile();
    others.send(second.release());
    await_notice();
    drop(listener);
    Some((third, stamp))
}

fn ttl_of(backend: &Backend, holder: &Acquisition) -> Option<Duration> {
    let millis = backend.servers()[0].query::<i64>(("PTTL", format!("lock:{}", holder.key)));
    millis.try_into().ok().map(Duration::from_millis)
}

#[test]
fn a_waiter_that_has_just_said_it_is_ready_gets_its_whole_lease_without_a_claim() {
    let backend = Backend::redis();
    let (clients, server) = ([1, 2].map(|id| backend.client(id)), &backend.servers()[0]);
    // On a busy machine, "just" may take several tries.
    eventually_blocking("a claim is saved", || {
        let Some((waiter, earlier_stamp)) = pass_to_ready_waiter(&backend, &clients, || {}) else {
            return false;
        };
        let calls = server.calls("evalsha");
        assert!(clients[1].granted(waiter.queued_attempt(HOUR)) > earlier_stamp);
        let is_saved = server.calls("evalsha") == calls;
        assert!(clients[1].send(waiter.check()));
        assert!(ttl_of(&backend, &waiter) > Some(HOUR / 2));
        is_saved
    });
}

#[test]
fn a_ready_waiter_must_claim_if_that_was_a_while_ago_or_its_client_has_gone() {
    let backend = Backend::redis();
    let (clients, server) = ([1, 2].map(|id| backend.client(id)), &backend.servers()[0]);
    let a_while = || backend.pass(Duration::from_millis(30));
    let hang_up = || server.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    for meanwhile in [&a_while as &dyn Fn(), &hang_up] {
        eventually_blocking("the lock is passed", || {
            let passed = pass_to_ready_waiter(&backend, &clients, meanwhile);
            let ttl = passed.and_then(|(waiter, _)| ttl_of(&backend, &waiter));
            assert!(ttl <= Some(QUEUE_TTL), "{ttl:?}");
            ttl.is_some()
        });
    }
}

/// As on a quorum's node, where a rival's resume came first and lost elsewhere.
#[test]
fn a_ticket_that_was_spent_on_other_nodes_is_not_restored() {
    for backend in [Backend::memory(), Backend::redis()] {
        let client = backend.client(1);
        let ticket = (1, client.hold("key", Kind::Mutex, HOUR).id);
        let [winner, rival, next] = [(); 3].map(|()| Acquisition::fresh("key", Kind::Mutex));
        client.granted(taking_over(&rival, HOUR, Takeover::Resume(ticket)));
        for (acquisition, fate) in [
            (winner, TicketFate::Remove(ticket)),
            (rival, TicketFate::Restore),
        ] {
            client.send(Release {
                ticket: Some(fate),
                ..acquisition.release()
            });
        }
        client.granted(next.attempt(HOUR));
    }
}

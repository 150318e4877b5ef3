//! `fair`: strict order of arrival.

use crate::prelude::*;

#[test]
fn waiters_enter_in_order_of_arrival_across_processes() {
    on(Stores::OneAuthority, async |store| {
        let [a, b, c] = store.clients();
        let guard = a.lock("key").fair().granted().await;
        let entered = Arc::new(Mutex::new(Vec::new()));
        let mut waiters = Vec::new();
        for (arrival, client) in [&b, &a, &b, &b, &c, &a, &c, &b].into_iter().enumerate() {
            let (request, entered) = (client.lock("key").fair(), Arc::clone(&entered));
            let wait = async move {
                let guard = request.granted().await;
                entered.lock().push(arrival);
                guard.release().await.unwrap();
            };
            waiters.push(spawn_waiter(client, wait).await);
        }
        // Longer than a silent waiter keeps its place.
        sleep(ms(1300)).await;
        guard.release().await.unwrap();
        join_all(waiters).await;
        assert_eq!(*entered.lock(), [0, 1, 2, 3, 4, 5, 6, 7]);
    });
}

#[test]
fn a_single_attempt_never_jumps_the_queue() {
    on(Stores::OneAuthority, async |store| {
        let [holder, waiting, jumper] = store.clients();
        let released = holder.lock("released").fair().granted().await;
        let waiter = spawn_waiter(&waiting, waiting.lock("released").fair().granted()).await;
        released.release().await.unwrap();
        holder.lock("released").fair().assert_busy().await;
        jumper.lock("released").fair().assert_busy().await;
        drop(waiter.await.unwrap());

        let expiring = holder.lock("expired").fair().lease(Lease::Fixed(LEASE));
        let _expiring = expiring.granted().await;
        let waiter = spawn_waiter(&waiting, waiting.lock("expired").fair().granted()).await;
        while !waiter.is_finished() {
            jumper.lock("expired").fair().assert_busy().await;
            sleep(ms(2)).await;
        }
        drop(waiter.await.unwrap());
    });
}

#[test]
fn a_waiter_that_leaves_gives_up_its_place_alone() {
    on(Stores::OneAuthority, async |store| {
        let [holder, a, b] = store.clients();
        let guard = holder.lock("key").fair().granted().await;
        let mut waiters = Vec::new();
        for client in [&a, &b, &a] {
            waiters.push(spawn_waiter(client, client.lock("key").fair().granted()).await);
        }
        let [quitter, second, third] = waiters.try_into().unwrap();
        quitter.abort();
        guard.release().await.unwrap();
        let second = second.await.unwrap();
        assert!(!third.is_finished());
        second.release().await.unwrap();
        drop(third.await.unwrap());
    });
}

#[test]
fn a_waiter_that_has_gone_silent_costs_about_a_second() {
    on(Stores::SharedWithOneAuthority, async |store| {
        let [holder, stuck, live] = store.clients();
        let guard = holder.lock("key").fair().granted().await;
        let mut never_polled_again = Box::pin(stuck.lock("key").fair().granted());
        assert!(timeout(ms(200), &mut never_polled_again).await.is_err());
        let waiter = spawn_waiter(&live, live.lock("key").fair().granted()).await;
        guard.release().await.unwrap();
        drop(timeout(ms(1000) + SLACK, waiter).await.unwrap().unwrap());
    });
}

#[test]
fn a_fair_reader_stays_behind_a_waiting_writer() {
    on(Stores::OneAuthority, async |store| {
        let [first, writer, later] = store.clients();
        let reading = first.lock("key").read().fair().granted().await;
        let writing = writer.lock("key").write().fair();
        let writing = spawn_waiter(&writer, writing.granted()).await;
        later.lock("key").read().fair().assert_busy().await;
        reading.release().await.unwrap();
        drop(writing.await.unwrap());
    });
}

//! The queues inside this process: one for each key and class of request.
//!
//! Only the front of a line talks to the store. The rest are parked, and cost the server nothing.
//! Nothing that releases a lock when dropped is ever dropped under this module's mutex.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Grant;
use super::seat::Seat;
use crate::class::Class;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::memory_use::shrink_if_sparse;
use crate::store::{Key, Kind};

/// For how long a talker's failed attempt also answers for those who time out behind it.
const FAILURE_STANDS_FOR: Duration = Duration::from_millis(400);

/// What ends a parked waiter's wait.
pub(super) enum Call {
    /// Talk to the store, from the last talker's seat if it left one.
    Talk(Option<Box<Seat>>),
    Hold(Grant),
}

/// Where a parked waiter is reached.
pub(super) struct Spot {
    ticket: u64,
    call: Mutex<Option<Call>>,
    pub bell: Notify,
}

impl Spot {
    pub fn take_call(&self) -> Option<Call> {
        self.call.lock().take()
    }
}

struct Line {
    class: Class,
    talkers: u32,
    parked: BTreeMap<u64, Arc<Spot>>,
    last_ticket: u64,
    /// The ticket of the waiter that has been asked to watch for the end of the turn.
    timekeeper: u64,
    last_failure: Option<(Moment, Failure)>,
}

impl Line {
    fn new(class: Class) -> Self {
        Self {
            class,
            talkers: 0,
            parked: BTreeMap::new(),
            last_ticket: 0,
            timekeeper: 0,
            last_failure: None,
        }
    }

    fn has_room_to_talk(&self) -> bool {
        self.talkers
            < match self.class.kind {
                Kind::Semaphore(places) => places,
                Kind::Read if self.last_failure.is_none() => u32::MAX,
                _ => 1,
            }
    }

    /// Whether asking the store would be pointless, because the lock is about to be handed over.
    fn awaits_hand_off(&self, turn_ends: Moment, now: Moment) -> bool {
        now < turn_ends && self.class.hands_off() && self.class.kind.is_exclusive()
    }

    /// Makes the call to the first parked waiter, who is woken once the mutex is free.
    fn call_front(&mut self, call: impl FnOnce() -> Call, bells: &mut Bells) -> bool {
        let Some((_, spot)) = self.parked.pop_first() else {
            return false;
        };
        *spot.call.lock() = Some(call());
        bells.push(spot);
        true
    }

    fn let_front_talk(&mut self, bells: &mut Bells) -> bool {
        let called = self.call_front(|| Call::Talk(None), bells);
        self.talkers += u32::from(called);
        called
    }

    fn advance(&mut self, turn_ends: Moment, now: Moment, bells: &mut Bells) {
        if !self.awaits_hand_off(turn_ends, now) {
            while self.has_room_to_talk() && self.let_front_talk(bells) {}
        } else if let Some((&ticket, spot)) = self.parked.first_key_value()
            && self.timekeeper != ticket
        {
            self.timekeeper = ticket;
            bells.push(Arc::clone(spot));
        }
    }
}

#[derive(Default)]
struct KeyLines {
    lines: Vec<Line>,
    /// When the exclusive holder in this process stops handing the lock on.
    turn_ends: Moment,
}

impl KeyLines {
    fn line(&mut self, class: Class) -> Option<&mut Line> {
        self.lines.iter_mut().find(|line| line.class == class)
    }
}

type Bells = Vec<Arc<Spot>>;

/// How a talker's wait ended.
pub(super) enum Parting {
    Won,
    /// The next waiter may carry on from its seat.
    GaveUp,
    /// No wait can help, so everyone should find that out now.
    Hopeless,
}

#[derive(Default)]
pub(super) struct Lines {
    keys: Mutex<HashMap<Key, KeyLines>>,
}

impl Lines {
    /// Applies a change, then moves the key's lines along and forgets what is empty.
    fn update<T>(
        &self,
        key: &Key,
        now: Moment,
        change: impl FnOnce(&mut KeyLines, &mut Bells) -> T,
    ) -> T {
        let mut bells = Bells::new();
        let mut keys = self.keys.lock();
        let mut entry = match keys.entry(Arc::clone(key)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(KeyLines::default()),
        };
        let of_key = entry.get_mut();
        let output = change(of_key, &mut bells);
        of_key.lines.retain_mut(|line| {
            line.advance(of_key.turn_ends, now, &mut bells);
            line.talkers > 0 || !line.parked.is_empty()
        });
        if of_key.lines.is_empty() {
            of_key.lines = Vec::new();
            if of_key.turn_ends <= now {
                entry.remove();
                shrink_if_sparse(&mut keys);
            }
        }
        drop(keys);
        // The first to be called is woken last, which makes tokio run it first.
        for spot in bells.iter().rev() {
            spot.bell.notify_one();
        }
        output
    }

    /// Returns where the newcomer is parked, or `None` if it may talk at once.
    pub fn join(&self, key: &Key, class: Class, now: Moment) -> Option<Arc<Spot>> {
        self.update(key, now, |of_key, _| {
            let turn_ends = of_key.turn_ends;
            if of_key.line(class).is_none() {
                of_key.lines.reserve_exact(1);
                of_key.lines.push(Line::new(class));
            }
            let line = of_key.line(class)?;
            if line.parked.is_empty()
                && line.has_room_to_talk()
                && !line.awaits_hand_off(turn_ends, now)
            {
                line.talkers += 1;
                return None;
            }
            line.last_ticket += 1;
            let spot = Arc::new(Spot {
                ticket: line.last_ticket,
                call: Mutex::new(None),
                bell: Notify::new(),
            });
            line.parked.insert(spot.ticket, Arc::clone(&spot));
            Some(spot)
        })
    }

    /// For a parked waiter whose bell rang without a call: when it must look again, if it is the
    /// one to notice that a holder has outstayed its turn.
    pub fn look(&self, key: &Key, class: Class, spot: &Spot, now: Moment) -> Option<Moment> {
        self.update(key, now, |of_key, _| {
            let turn_ends = of_key.turn_ends;
            let line = of_key.line(class)?;
            if line.timekeeper != spot.ticket {
                return None;
            }
            if line.awaits_hand_off(turn_ends, now) {
                return Some(turn_ends);
            }
            line.timekeeper = 0;
            None
        })
    }

    /// Takes a parked waiter out of its line, and returns the line's recent failure. The waiter
    /// must then check for a call that came just before.
    pub fn unpark(&self, key: &Key, class: Class, spot: &Spot, now: Moment) -> Option<Failure> {
        self.update(key, now, |of_key, _| {
            // A waiter that has been called is in no line, and its ticket may be another's by now.
            if spot.call.lock().is_some() {
                return None;
            }
            let line = of_key.line(class)?;
            line.parked.remove(&spot.ticket);
            let (seen, failure) = line.last_failure.as_ref()?;
            (now < *seen + FAILURE_STANDS_FOR).then(|| failure.clone())
        })
    }

    pub fn has_parked(&self, key: &Key, class: Class) -> bool {
        let mut keys = self.keys.lock();
        let line = keys.get_mut(key).and_then(|of_key| of_key.line(class));
        line.is_some_and(|line| !line.parked.is_empty())
    }

    pub fn note_failure(&self, key: &Key, class: Class, failure: Failure, now: Moment) {
        self.update(key, now, |of_key, _| {
            if let Some(line) = of_key.line(class) {
                line.last_failure = Some((now, failure));
            }
        });
    }

    /// Ends a talker's wait, if it stood in a line, and starts the turn that it won, if any.
    /// Takes the seat if the next waiter can use it.
    pub fn part(
        &self,
        key: &Key,
        line: Option<Class>,
        parting: &Parting,
        turn_ends: Moment,
        seat: &mut Option<Box<Seat>>,
        now: Moment,
    ) {
        self.update(key, now, |of_key, bells| {
            of_key.turn_ends = of_key.turn_ends.max(turn_ends);
            let Some(line) = line.and_then(|class| of_key.line(class)) else {
                return;
            };
            match parting {
                Parting::GaveUp if line.call_front(|| Call::Talk(seat.take()), bells) => return,
                Parting::GaveUp => {}
                Parting::Won => line.last_failure = None,
                Parting::Hopeless => while line.let_front_talk(bells) {},
            }
            line.talkers -= 1;
        });
    }

    /// For a holder that is done: gives its grant to the next like waiter if there is both a grant
    /// and a waiter, and otherwise ends its turn.
    pub fn hand_off(
        &self,
        key: &Key,
        class: Class,
        grant: Option<impl FnOnce() -> Grant>,
        now: Moment,
    ) -> bool {
        self.update(key, now, |of_key, bells| {
            let handed = grant
                .zip(of_key.line(class))
                .is_some_and(|(grant, line)| line.call_front(|| Call::Hold(grant()), bells));
            if !handed {
                of_key.turn_ends = Moment::START;
            }
            handed
        })
    }
}

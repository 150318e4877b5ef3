//! The releases that are under way, so that a later request for a key can wait for them.

use std::pin::pin;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::Key;
use crate::memory_use::shrink_if_sparse;

/// Orders releases by when they were opened.
pub(crate) type Mark = u64;

#[derive(Default)]
pub(crate) struct OpenReleases {
    state: Mutex<State>,
    one_closed: Notify,
}

#[derive(Default)]
struct State {
    by_key: HashMap<Key, SmallVec<[Mark; 2]>>,
    last_mark: Mark,
    /// Someone waits for a release to close, which is rare.
    is_awaited: bool,
}

impl OpenReleases {
    pub fn is_empty(&self) -> bool {
        self.state.lock().by_key.is_empty()
    }

    pub fn open(&self, key: &Key) -> Mark {
        let mut state = self.state.lock();
        state.last_mark += 1;
        let mark = state.last_mark;
        state.by_key.entry(key.clone()).or_default().push(mark);
        mark
    }

    pub fn close(&self, key: &Key, mark: Mark) {
        let mut state = self.state.lock();
        if let Some(marks) = state.by_key.get_mut(key) {
            marks.retain(|open| *open != mark);
            if marks.is_empty() {
                state.by_key.remove(key);
                shrink_if_sparse(&mut state.by_key);
            }
        }
        if std::mem::take(&mut state.is_awaited) {
            drop(state);
            self.one_closed.notify_waiters();
        }
    }

    /// The key's latest release that is still open.
    pub fn latest(&self, key: &Key) -> Option<Mark> {
        self.state.lock().by_key.get(key)?.last().copied()
    }

    /// Completes once the key's releases up to this one are closed.
    pub async fn closed_through(&self, key: &Key, last: Option<Mark>) {
        let Some(last) = last else { return };
        loop {
            let one_closed = pin!(self.one_closed.notified());
            {
                let mut state = self.state.lock();
                if state.by_key.get(key).is_none_or(|marks| marks[0] > last) {
                    return;
                }
                state.is_awaited = true;
            }
            one_closed.await;
        }
    }

    /// Completes once the key's releases that are open when it starts are closed.
    pub async fn settled(&self, key: &Key) {
        self.closed_through(key, self.latest(key)).await;
    }
}

//! What a store tells its client unasked. Any notice may be lost or late.

use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::memory_use::shrink_if_sparse;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    /// Something has changed: try again.
    Nudge,
    /// The lock was passed to the bid, some time after its attempt with this number.
    Passed { attempt: u32, stamp: u64 },
}

/// Bad news for holders.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Alarm {
    /// Any held key may have been taken away.
    Doubt,
    /// This bid's key was taken away.
    #[cfg(feature = "testing")]
    Revoked(u64),
}

/// The latest notice for one waiting bid.
#[derive(Default)]
pub(crate) struct Inbox {
    notice: Mutex<Option<Notice>>,
    arrived: Notify,
}

impl Inbox {
    fn put(&self, notice: Notice) {
        *self.notice.lock() = Some(notice);
        self.arrived.notify_one();
    }

    pub fn take(&self) -> Option<Notice> {
        self.notice.lock().take()
    }

    pub fn is_empty(&self) -> bool {
        self.notice.lock().is_none()
    }

    /// Completes once there is a notice to take.
    pub async fn filled(&self) {
        while self.is_empty() {
            self.arrived.notified().await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Notices {
    inboxes: Mutex<HashMap<u64, Arc<Inbox>>>,
    on_alarm: OnceLock<Box<dyn Fn(Alarm) + Send + Sync>>,
}

impl Notices {
    pub fn open(&self, bid: u64) -> Arc<Inbox> {
        Arc::clone(self.inboxes.lock().entry(bid).or_default())
    }

    pub fn close(&self, bid: u64) {
        let mut inboxes = self.inboxes.lock();
        inboxes.remove(&bid);
        shrink_if_sparse(&mut inboxes);
    }

    pub fn send(&self, bid: u64, notice: Notice) {
        let inbox = self.inboxes.lock().get(&bid).cloned();
        if let Some(inbox) = inbox {
            inbox.put(notice);
        }
    }

    /// For when notices may have been missed.
    pub fn nudge_all(&self) {
        let inboxes: Vec<_> = self.inboxes.lock().values().cloned().collect();
        for inbox in inboxes {
            inbox.put(Notice::Nudge);
        }
    }

    /// Reports that held keys may have been taken away, as when a connection drops.
    pub fn doubt_holds(&self) {
        self.raise(Alarm::Doubt);
    }

    pub fn raise(&self, alarm: Alarm) {
        if let Some(react) = self.on_alarm.get() {
            react(alarm);
        }
    }

    pub fn on_alarm(&self, react: impl Fn(Alarm) + Send + Sync + 'static) {
        self.on_alarm.get_or_init(|| Box::new(react));
    }
}

impl fmt::Debug for Notices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notices").finish_non_exhaustive()
    }
}

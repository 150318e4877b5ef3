//! Three independent servers, for Redlock.

use std::time::Duration;

use super::Server;
use crate::eventually_blocking;

#[derive(Debug)]
pub struct Quorum {
    pub nodes: [Server; 3],
}

impl Quorum {
    pub fn start() -> Self {
        Self {
            nodes: std::array::from_fn(|_| Server::start()),
        }
    }

    pub fn urls(&self) -> [String; 3] {
        self.nodes.each_ref().map(Server::url)
    }

    /// Waits until every node has been up for longer than `lease`, so that its vote counts in full.
    pub fn await_older_than(&self, lease: Duration) {
        // Uptime is the difference of two times in whole seconds, so it may run a second ahead.
        let seconds = lease.as_secs() + 2;
        eventually_blocking("the nodes come of age", || {
            let mut nodes = self.nodes.iter();
            nodes.all(|node| node.info("uptime_in_seconds") >= Some(seconds))
        });
    }
}

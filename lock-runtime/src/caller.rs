//! Who asked for a lock, and from where.

use std::fmt;
use std::panic::Location;
use std::thread::{self, ThreadId};

use tokio::task;

/// The place in the program that asks for a lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub location: &'static Location<'static>,
    /// The key as the attribute spells it, with its placeholders.
    pub template: Option<&'static str>,
}

/// A name for metrics. A program has only so many, whatever its keys.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.template {
            Some(template) => f.write_str(template),
            None => write!(f, "{}:{}", self.location.file(), self.location.line()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    Task(task::Id),
    Thread(ThreadId),
}

impl Caller {
    pub fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

//! One request to a primary, and its answer.

use std::time::Duration;

use super::Sharding;
use crate::store::StoreError;
use crate::stores::redis::wire::{Cmd, Value, cmd};

pub(crate) struct Script {
    source: &'static str,
    sha: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        let sha = sha1_smol::Sha1::from(source).digest().to_string();
        Self { source, sha }
    }

    /// Starts an `EVALSHA`, to which the caller adds the keys and then the arguments.
    pub fn command(&self, key_count: usize, arg_count_hint: usize, byte_hint: usize) -> Cmd {
        let mut command = Cmd::with_capacity(3 + key_count + arg_count_hint, 64 + byte_hint);
        command.arg("EVALSHA").arg(&self.sha).arg(key_count);
        command
    }

    /// Makes the call an `EVAL`. Unlike `SCRIPT LOAD`, that passes through proxies.
    pub(super) fn add_source(&self, call: &mut Cmd) {
        call.replace_start(cmd("EVALSHA").arg(&self.sha), cmd("EVAL").arg(self.source));
    }
}

pub(crate) struct Call {
    pub slot: u16,
    /// What its keys were named and grouped for.
    pub sharding: Sharding,
    pub body: CallBody,
    /// It grants, renews or marks done, so replicas must confirm it.
    pub confirm: bool,
    /// If it is unanswered after this long, later calls use a new connection.
    pub patience: Option<Duration>,
    pub done: Done,
}

pub(crate) type Done = Box<dyn FnOnce(Result<Answer, StoreError>) + Send>;

pub(crate) enum CallBody {
    /// The command is started with [`Script::command`].
    Script(&'static Script, Cmd),
    /// Answered with an array of their replies. Errors are among those, and redirect nothing.
    Commands(Vec<Cmd>),
}

pub(crate) struct Answer {
    pub value: Value,
    /// Why the grants in this answer do not count. Its releases and refusals stand.
    pub unconfirmed: Option<StoreError>,
}

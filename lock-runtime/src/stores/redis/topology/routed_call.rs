//! A call, and what has happened to it on its way.

use std::sync::Arc;

use once_cell::sync::Lazy;

use super::{Call, CallBody, Node};
use crate::store::StoreError;
use crate::stores::redis::wire::{Cmd, Value, cmd};

pub(super) struct RoutedCall {
    pub call: Call,
    /// Where an `ASK` sent it.
    pub detour: Option<Arc<Node>>,
    pub resends: u32,
}

impl RoutedCall {
    pub fn fail(self, error: &StoreError) {
        (self.call.done)(Err(error.clone()));
    }

    /// What is sent for it.
    pub fn commands(&self) -> impl Iterator<Item = &Cmd> {
        static ASKING: Lazy<Cmd> = Lazy::new(|| cmd("ASKING"));
        let asking = self.detour.is_some().then(|| &*ASKING);
        asking.into_iter().chain(match &self.call.body {
            CallBody::Script(_, command) => std::slice::from_ref(command),
            CallBody::Commands(commands) => commands,
        })
    }

    /// Takes the replies to its [`commands`](Self::commands), and returns its own.
    pub fn take_reply(&self, replies: impl Iterator<Item = Value>) -> Value {
        let mut own = replies.skip(self.detour.iter().len());
        match &self.call.body {
            CallBody::Script(..) => own.next().unwrap_or_default(),
            CallBody::Commands(commands) => Value::Array(own.take(commands.len()).collect()),
        }
    }
}

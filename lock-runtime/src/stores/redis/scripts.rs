//! The Lua scripts, and the calling convention that they share (`lua/context.lua`).

use std::time::Duration;

use once_cell::sync::Lazy;

use super::names::{Echo, Names, Text};
use super::topology::Script;
use super::wire::{Cmd, FromValue, Value};

macro_rules! script {
    ($($file:literal),+) => {
        Lazy::new(|| Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+)))
    };
}

// `scripts/lint-lua.sh` reads these lists.
pub(super) static ACQUIRE: Lazy<Script> = script!(
    "context",
    "stamp",
    "quick_acquire",
    "operations",
    "holders",
    "queue",
    "redisson",
    "tickets",
    "acquire"
);
pub(super) static RELEASE: Lazy<Script> = script!(
    "context",
    "stamp",
    "operations",
    "holders",
    "queue",
    "redisson",
    "tickets",
    "release"
);
pub(super) static RENEW: Lazy<Script> = script!(
    "context",
    "stamp",
    "quick_renew",
    "operations",
    "holders",
    "renew"
);
pub(super) static ADMIN: Lazy<Script> = script!(
    "context",
    "stamp",
    "operations",
    "holders",
    "queue",
    "redisson",
    "admin"
);

/// What a call is about.
pub(super) struct Scope {
    pub slot: u16,
    /// Declares a key that never exists. A cluster then answers `TRYAGAIN` while the slot is being
    /// moved, when the keys that a script derives could be on either node.
    pub needs_whole_slot: bool,
}

/// Starts a call: the keys and the two arguments that every script takes.
pub(super) fn start_call<'a>(
    script: &Script,
    names: &Names,
    scope: &Scope,
    echo: Echo,
    locks: impl ExactSizeIterator<Item = &'a str>,
) -> Cmd {
    let count = locks.len();
    let key_count = count + usize::from(scope.needs_whole_slot);
    let mut command = script.command(key_count, 5 + count, 96 + 80 * count);
    for name in locks {
        command.arg_parts(&[names.prefix.as_bytes(), name.as_bytes()]);
    }
    let mut text = Text::new();
    names.topology.write_own_start(scope.slot, &mut text);
    let own_start = text.len();
    if scope.needs_whole_slot {
        text.extend_from_slice_copy(b"absent");
        command.arg(text.as_slice());
    }
    command.arg(echo.as_slice()).arg(&text[..own_start]);
    command
}

/// What a script says of an operation that did not simply succeed.
pub(super) enum Outcome {
    Error(String),
    Gone,
    /// With the marker's value.
    Done(Option<String>),
    NotALock,
    Restarted {
        left: Duration,
    },
    Refused {
        holder: String,
        retry_in: Duration,
    },
    Held {
        ttl_ms: u64,
        waiting: usize,
        now_ms: u64,
        /// Each one's field and details.
        holders: Vec<(String, String)>,
    },
    /// A wake-up for a waiter in this client.
    Notice(String),
}

pub(super) struct ScriptReply {
    /// That of the grants, if there were any.
    pub stamp: u64,
    /// By the operation's index, from 1. Index 0 is the script as a whole.
    pub outcomes: Vec<(usize, Outcome)>,
}

impl ScriptReply {
    /// Gives `None` for anything but the reply to the call with this echo.
    pub fn parse(value: Value, echo: Echo) -> Option<Self> {
        let (heading, mut items) = match value {
            Value::BulkString(heading) => (heading, Items(Vec::new().into_iter())),
            value => {
                let mut items = Items::of(value)?;
                (items.next()?, items)
            }
        };
        let stamp = match heading.strip_prefix(&echo)? {
            b"" => 0,
            digits => str::from_utf8(digits).ok()?.parse().ok()?,
        };
        let mut outcomes = Vec::new();
        while let Some(index) = items.next() {
            outcomes.push((index, Outcome::parse(Items::of(items.0.next()?)?)?));
        }
        Some(Self { stamp, outcomes })
    }
}

impl Outcome {
    fn parse(mut items: Items) -> Option<Self> {
        Some(match items.text()?.as_str() {
            "error" => Self::Error(items.text()?),
            "gone" => Self::Gone,
            "done" => Self::Done(items.text()?.strip_prefix('=').map(String::from)),
            "not a lock" => Self::NotALock,
            "restarted" => Self::Restarted {
                left: Duration::from_millis(items.next()?),
            },
            "refused" => Self::Refused {
                holder: items.text()?,
                retry_in: Duration::from_millis(items.next()?),
            },
            "held" => Self::Held {
                ttl_ms: items.next()?,
                waiting: items.next()?,
                now_ms: items.next()?,
                holders: std::iter::from_fn(|| Some((items.text()?, items.text()?))).collect(),
            },
            "notice" => Self::Notice(items.text()?),
            _ => return None,
        })
    }
}

struct Items(std::vec::IntoIter<Value>);

impl Items {
    fn of(value: Value) -> Option<Self> {
        Some(Self(Vec::<Value>::from_value(value)?.into_iter()))
    }

    fn next<T: FromValue>(&mut self) -> Option<T> {
        T::from_value(self.0.next()?)
    }

    /// An error may quote one of the library's own keys, which are not UTF-8.
    fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.next::<Vec<u8>>()?).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use crate::store::QUEUE_TTL;

    /// Waiters poll often enough for this figure, and the memory store uses it.
    #[test]
    fn the_script_keeps_a_place_for_as_long_as_the_client_assumes() {
        let definition = format!("local QUEUE_TTL = {}\n", QUEUE_TTL.as_millis());
        assert!(include_str!("lua/queue.lua").contains(&definition));
    }
}

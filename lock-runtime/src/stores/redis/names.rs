//! The names of keys, fields and channels. They are permanent: see `docs/stored-format.md`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::topology::{Topology, slot_of};
use crate::store::Holder;
use crate::store::{Acquisition, Identity, Kind, Who};

/// No UTF-8 text contains this byte, so no lock's name can reach the keys behind it.
pub(super) const OWN_MARK: u8 = 0xFF;

const CLIENT_ID_DIGITS: usize = 16;

/// Where Redisson announces the release of a mutex, and of a read-write lock.
pub(super) const REDISSON_CHANNELS: [&str; 2] = ["redisson_lock__channel:", "redisson_rwlock:"];

/// The client's id and random bytes, which a call sends and its reply repeats.
pub(super) type Echo = [u8; 24];

/// A name while it is being put together. A usual one needs no allocation.
pub(super) type Text = SmallVec<u8, 128>;

pub(super) struct Names {
    pub prefix: String,
    client_id: String,
    label: String,
    pub topology: Arc<Topology>,
}

impl Names {
    pub fn new(prefix: &str, identity: &Identity, topology: &Arc<Topology>) -> Self {
        Self {
            prefix: prefix.to_owned(),
            client_id: format!("{:0CLIENT_ID_DIGITS$x}", identity.id),
            label: identity.label.clone(),
            topology: Arc::clone(topology),
        }
    }

    pub fn key(&self, name: &str) -> Text {
        let mut key = Text::from(self.prefix.as_bytes());
        key.extend_from_slice_copy(name.as_bytes());
        key
    }

    /// Always 0 where slots are not used.
    pub fn slot(&self, name: &str) -> u16 {
        if self.topology.uses_slots() {
            slot_of(&self.key(name))
        } else {
            0
        }
    }

    /// `<client id>:<acquisition id>:<label>`, and for a writer Redisson's suffix.
    pub fn write_field(&self, acquisition: &Acquisition, out: &mut Text) {
        let suffix = if acquisition.kind == Kind::Write {
            ":write"
        } else {
            ""
        };
        let mut digits = itoa::Buffer::new();
        for part in [
            &self.client_id,
            ":",
            digits.format(acquisition.id),
            ":",
            acquisition.label.as_deref().unwrap_or(&self.label),
            suffix,
        ] {
            out.extend_from_slice_copy(part.as_bytes());
        }
    }

    pub fn echo(&self) -> Echo {
        let mut echo = Echo::default();
        let (client_id, random) = echo.split_at_mut(CLIENT_ID_DIGITS);
        client_id.copy_from_slice(self.client_id.as_bytes());
        fastrand::fill(random);
        echo
    }

    pub fn own_channel(&self) -> Vec<u8> {
        [
            self.prefix.as_bytes(),
            &[OWN_MARK],
            self.client_id.as_bytes(),
        ]
        .concat()
    }

    pub fn redisson_channels(&self, name: &str) -> Vec<Vec<u8>> {
        let key = self.key(name);
        REDISSON_CHANNELS
            .map(|start| derived(start, &key).concat())
            .into()
    }

    /// A `SCAN` pattern for the locks whose name starts with this literal text.
    pub fn pattern(&self, start: &str) -> Vec<u8> {
        let escaped = self.key(start).into_iter().flat_map(|byte| [b'\\', byte]);
        escaped.chain(*b"*").collect()
    }

    /// The name of the lock at this key, unless the key is one of the library's own.
    pub fn name_of<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(key).ok()?.strip_prefix(&self.prefix)
    }
}

/// The parts of a name that Redisson derives from a key. The braces put it in the key's slot.
pub(super) fn derived<'a>(start: &'a str, key: &'a [u8]) -> [&'a [u8]; 4] {
    if key.contains(&b'{') {
        [start.as_bytes(), b"", key, b""]
    } else {
        [start.as_bytes(), b"{", key, b"}"]
    }
}

pub(super) fn kind(kind: Kind) -> Text {
    match kind {
        Kind::Mutex => Text::from(b"mutex"),
        Kind::Read => Text::from(b"read"),
        Kind::Write => Text::from(b"write"),
        Kind::Semaphore(places) => {
            let mut text = Text::from(b"semaphore:");
            text.extend_from_slice_copy(itoa::Buffer::new().format(places).as_bytes());
            text
        }
    }
}

/// How the field of this acquisition starts, whatever its label.
pub(super) fn field_start((client, acquisition): Who) -> String {
    format!("{client:0CLIENT_ID_DIGITS$x}:{acquisition}:")
}

/// Reads a holder's field, ours or Redisson's.
pub(super) fn holder(field: String) -> Holder {
    let mut parts = field.splitn(3, ':');
    let is_ours = parts
        .next()
        .is_some_and(|client| client.len() == CLIENT_ID_DIGITS);
    let label = parts.nth(1).filter(|_| is_ours);
    let label = label.map(|label| label.strip_suffix(":write").unwrap_or(label).to_owned());
    Holder::new(field, label)
}

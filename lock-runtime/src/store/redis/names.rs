//! The names of keys, fields and channels. They are permanent: see `docs/stored-format.md`.

use std::borrow::Cow;
use std::sync::Arc;

use super::topology::Topology;
use crate::report::Holder;
use crate::store::{Bid, Identity, Kind, StoreError};

/// No UTF-8 text contains this byte, so no lock's name can reach the keys behind it.
const OWN_MARK: u8 = 0xFF;

const CLIENT_ID_DIGITS: usize = 16;

pub(super) struct Names {
    pub prefix: String,
    client_id: String,
    label: String,
    topology: Arc<Topology>,
}

impl Names {
    pub fn new(
        prefix: &str,
        identity: &Identity,
        topology: &Arc<Topology>,
    ) -> Result<Self, StoreError> {
        let has_unfinished_tag = (prefix.split_once('{'))
            .is_some_and(|(_, rest)| rest.find('}').is_none_or(|length| length == 0));
        if topology.is_cluster() && has_unfinished_tag {
            return Err(StoreError::invalid(
                "on a cluster, a `{` in the prefix must open a whole hash tag, as in `{app}:lock:`",
            ));
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            client_id: format!("{:0CLIENT_ID_DIGITS$x}", identity.id),
            label: identity.label.clone(),
            topology: Arc::clone(topology),
        })
    }

    pub fn write_key(&self, name: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(name.as_bytes());
    }

    pub fn key(&self, name: &str) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + name.len());
        self.write_key(name, &mut key);
        key
    }

    pub fn has_brace(&self, name: &str) -> bool {
        self.prefix.contains('{') || name.contains('{')
    }

    pub fn slot(&self, name: &str) -> u16 {
        if self.topology.is_cluster() {
            self.topology.slot(&self.key(name))
        } else {
            0
        }
    }

    /// How the library's own keys in a slot start.
    pub fn write_own_start(&self, slot: u16, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.push(OWN_MARK);
        out.extend_from_slice(self.topology.slot_tag(slot).as_bytes());
    }

    /// `<client id>:<bid id>:<label>`, and for a writer Redisson's suffix.
    pub fn write_field(&self, bid: &Bid, out: &mut Vec<u8>) {
        let suffix = if bid.kind == Kind::Write {
            ":write"
        } else {
            ""
        };
        let mut digits = itoa::Buffer::new();
        for part in [
            &self.client_id,
            ":",
            digits.format(bid.id),
            ":",
            &self.label,
            suffix,
        ] {
            out.extend_from_slice(part.as_bytes());
        }
    }

    /// What a call with this number sends, and its reply repeats.
    pub fn echo(&self, number: u32) -> String {
        [&self.client_id, itoa::Buffer::new().format(number)].concat()
    }

    pub fn own_channel(&self) -> Vec<u8> {
        [
            self.prefix.as_bytes(),
            &[OWN_MARK],
            self.client_id.as_bytes(),
        ]
        .concat()
    }

    /// Where Redisson announces the release of a mutex, and of a read-write lock.
    pub fn redisson_channels(&self, name: &str) -> Vec<Vec<u8>> {
        let mut tagged = format!("{}{name}", self.prefix);
        if !self.has_brace(name) {
            tagged = format!("{{{tagged}}}");
        }
        let channels = ["redisson_lock__channel", "redisson_rwlock"];
        channels
            .map(|start| format!("{start}:{tagged}").into_bytes())
            .into()
    }

    /// A `SCAN` pattern for the locks whose name starts with this literal text.
    pub fn pattern(&self, start: &str) -> Vec<u8> {
        let escaped = self.key(start).into_iter().flat_map(|byte| [b'\\', byte]);
        escaped.chain([b'*']).collect()
    }

    /// The name of the lock at this key, unless the key is one of the library's own.
    pub fn name_of<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(key).ok()?.strip_prefix(&self.prefix)
    }
}

pub(super) fn kind(kind: Kind) -> Cow<'static, str> {
    match kind {
        Kind::Mutex => "mutex".into(),
        Kind::Read => "read".into(),
        Kind::Write => "write".into(),
        Kind::Semaphore(places) => format!("semaphore:{places}").into(),
    }
}

/// Reads a holder's field, ours or Redisson's.
pub(super) fn holder(field: String) -> Holder {
    let mut parts = field.splitn(3, ':');
    let is_ours = parts
        .next()
        .is_some_and(|client| client.len() == CLIENT_ID_DIGITS);
    let label = parts.nth(1).filter(|_| is_ours);
    Holder {
        label: label.map(|label| label.strip_suffix(":write").unwrap_or(label).to_owned()),
        id: field,
    }
}

//! Spreads one hot key over several locks.

use std::fmt::Display;
use std::hash::Hasher;

use fnv::FnvHasher;

/// Picks one of `count` segments for a value: FNV-1a 64 of its `Display` text, modulo `count`.
/// The result is the same in every process and every release.
///
/// Split a hot stock into `count` rows, and lock only the row of the buyer's segment.
///
/// # Panics
///
/// If `count` is 0.
///
/// # Examples
///
/// ```
/// use lock_runtime::segment;
///
/// assert_eq!(segment(&"foobar", 16), 0x8594_4171_f739_67e8 % 16);
/// assert_eq!(segment(&42, 16), segment(&"42", 16));
/// ```
#[must_use]
#[track_caller]
pub fn segment(value: &(impl Display + ?Sized), count: u64) -> u64 {
    assert!(count > 0, "`segment` needs a count of at least 1");
    let mut hasher = FnvHasher::default();
    hasher.write(value.to_string().as_bytes());
    hasher.finish() % count
}

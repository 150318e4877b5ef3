//! The `#[distributed_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

//! A failed acquisition, before it is worded as a [`LockError`] for a whole request.

use std::sync::Arc;

use crate::error::{LockError, LostReason};
use crate::store::{Key, Severity, StoreError};

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Busy {
        holder: Option<Arc<str>>,
    },
    Done,
    Store(StoreError),
    /// The hold that the request would have re-entered is lost.
    Lost(LostReason),
}

impl Failure {
    pub fn invalid(reason: impl Into<Arc<str>>) -> Self {
        StoreError::invalid(reason).into()
    }

    pub fn shut_down() -> Self {
        StoreError::new(Severity::Permanent, "the client has shut down").into()
    }

    pub fn granted_too_late() -> Self {
        let cause = "the lease ran out before the grant could be used; use a longer lease";
        StoreError::transient(cause).into()
    }

    /// Whether waiting longer could change the outcome.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Busy { .. } => true,
            Self::Store(error) => error.severity == Severity::Transient,
            Self::Done | Self::Lost(_) => false,
        }
    }

    pub fn about<'a>(self, keys: impl IntoIterator<Item = &'a Key>) -> LockError {
        let keys = keys.into_iter().map(ToString::to_string).collect();
        match self {
            Self::Busy { holder } => LockError::Busy {
                keys,
                holder: holder.as_deref().map(String::from),
            },
            Self::Done => LockError::Done { keys },
            Self::Store(error) if error.severity == Severity::Invalid => LockError::Invalid {
                keys,
                reason: error.message.to_string(),
            },
            Self::Store(error) => LockError::Unavailable {
                keys,
                cause: error.message.to_string(),
                retryable: error.severity == Severity::Transient,
            },
            Self::Lost(reason) => LockError::Lost {
                keys,
                completed: false,
                reason,
            },
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lock_runtime::LockError;

/// An axum application's own error type. `From<LockError>` is all that the attribute needs of it.
pub enum AppError {
    Lock(LockError),
    Other(anyhow::Error),
}

impl From<LockError> for AppError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

impl From<anyhow::Error> for AppError {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            // 409 if busy and 503 if unavailable, from the `axum` feature.
            Self::Lock(error) => error.into_response(),
            Self::Other(error) => {
                eprintln!("{error:#}");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}

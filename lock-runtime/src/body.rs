//! Runs a body under its lock: a future for as long as the lock lasts, and a closure to its end.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use crate::error::LockError;
use crate::guard::LockGuard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnLost {
    Cancel,
    Finish,
}

#[derive(Debug)]
pub(crate) enum Ran<T> {
    InTime(T),
    /// The body ended after the lock had.
    Late(T, LockError),
    /// The body was dropped. Even under [`OnLost::Finish`], one that has not started never does.
    Cancelled(LockError),
}

impl<T> Ran<T> {
    fn ended(value: T, guard: &LockGuard) -> Self {
        match guard.loss(true) {
            None => Self::InTime(value),
            Some(lost) => Self::Late(value, lost),
        }
    }

    pub fn into_result(self) -> Result<T, LockError> {
        match self {
            Self::InTime(value) => Ok(value),
            Self::Late(_, lost) | Self::Cancelled(lost) => Err(lost),
        }
    }
}

pub(crate) fn run_closure<T>(guard: &LockGuard, body: impl FnOnce() -> T) -> Ran<T> {
    if let Some(lost) = guard.loss(false) {
        return Ran::Cancelled(lost);
    }
    let _entered = guard.enter();
    Ran::ended(body(), guard)
}

pin_project! {
    /// Written by hand, because an `async fn` would keep a second copy of the body.
    pub(crate) struct Body<'a, F> {
        #[pin]
        future: Option<F>,
        guard: &'a LockGuard,
        on_lost: OnLost,
        has_started: bool,
        // Made when the body first has to wait.
        lost: Option<BoxFuture<'a, ()>>,
    }

    impl<F> PinnedDrop for Body<'_, F> {
        fn drop(this: Pin<&mut Self>) {
            // What a cancelled body does as it is dropped still belongs to the body.
            let mut this = this.project();
            let _entered = this.future.is_some().then(|| this.guard.enter());
            this.future.set(None);
        }
    }
}

impl<'a, F> Body<'a, F> {
    pub fn new(guard: &'a LockGuard, body: F, on_lost: OnLost) -> Self {
        Self {
            future: Some(body),
            guard,
            on_lost,
            has_started: false,
            lost: None,
        }
    }
}

impl<F: Future> Future for Body<'_, F> {
    type Output = Ran<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let guard = *this.guard;
        let cancels = *this.on_lost == OnLost::Cancel;
        let is_first_poll = !std::mem::replace(this.has_started, true);
        let _entered = guard.enter();

        let ran = if let Some(lost) = (cancels || is_first_poll)
            .then(|| guard.loss(false))
            .flatten()
        {
            Ran::Cancelled(lost)
        } else {
            let body = this.future.as_mut().as_pin_mut();
            let Poll::Ready(value) = body.expect("polled after completion").poll(context) else {
                if cancels {
                    let lost = this.lost.get_or_insert_with(|| Box::pin(guard.lost()));
                    if lost.as_mut().poll(context).is_ready() {
                        context.waker().wake_by_ref();
                    }
                }
                return Poll::Pending;
            };
            Ran::ended(value, guard)
        };
        this.future.set(None);
        Poll::Ready(ran)
    }
}

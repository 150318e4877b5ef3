//! What the call chain has set up around the running code: scoped clients and locked bodies.
//!
//! A frame is on its thread's stack only while its future is being polled or its closure runs.
//! Nested polls rebuild the chain each time, and siblings under one `join!` never see each other.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task;

use crate::Client;
use crate::guard::Tenure;

pub(crate) enum Frame {
    Scope(Client),
    Body(Arc<Tenure>),
}

thread_local! {
    /// Each frame keeps its task's id, because a sync body that drives a runtime polls spawned
    /// tasks on its own stack, and they are strangers to it.
    static FRAMES: RefCell<Vec<(Option<task::Id>, Frame)>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a frame on this thread's stack until it is dropped.
pub(crate) struct Entered(PhantomData<*const ()>);

pub(crate) fn enter(frame: Frame) -> Entered {
    let _ = FRAMES.try_with(|frames| frames.borrow_mut().push((task::try_id(), frame)));
    Entered(PhantomData)
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _frame = FRAMES.try_with(|frames| frames.borrow_mut().pop());
    }
}

/// Picks from this task's frames, innermost first.
fn collect<T>(pick: impl Fn(&Frame) -> Option<T>) -> Vec<T> {
    let picked = FRAMES.try_with(|frames| {
        let frames = frames.borrow();
        let own = frames.iter().rev().filter(|(id, _)| *id == task::try_id());
        own.filter_map(|(_, frame)| pick(frame)).collect()
    });
    picked.unwrap_or_default()
}

pub(crate) fn scoped_client() -> Option<Client> {
    let scopes = collect(|frame| match frame {
        Frame::Scope(client) => Some(client.clone()),
        Frame::Body(_) => None,
    });
    scopes.into_iter().next()
}

/// The locked bodies that the running code is inside, innermost first.
pub(crate) fn bodies() -> Vec<Arc<Tenure>> {
    collect(|frame| match frame {
        Frame::Body(tenure) => Some(Arc::clone(tenure)),
        Frame::Scope(_) => None,
    })
}

pin_project! {
    /// A future that runs in a client's scope.
    pub(crate) struct Scoped<F> {
        client: Client,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _entered = enter(Frame::Scope(this.client.clone()));
            this.future.set(None);
        }
    }
}

impl<F> Scoped<F> {
    pub fn new(client: Client, future: F) -> Self {
        let future = Some(future);
        Self { client, future }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = enter(Frame::Scope(this.client.clone()));
        this.future
            .as_pin_mut()
            .expect("emptied only on drop")
            .poll(context)
    }
}

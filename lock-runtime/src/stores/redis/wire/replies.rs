//! Reads replies from a socket. The parser limits their depth and the lengths that they claim.

use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use futures_util::Stream;
use resp_rs::ParseError;
use resp_rs::resp2::parse_frame;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{KEPT_BYTES, Value};

/// The least room that a read is given.
const READ_BYTES: usize = 8 * 1024;

/// Room for more replies than this is given back after a burst.
const KEPT_REPLIES: usize = 1024;

/// Everything that the server sends. The socket's end is an error, and nothing after an error is
/// meaningful.
pub(crate) struct Replies<S> {
    pub(super) socket: S,
    pub(super) buffer: BytesMut,
    /// The buffer's length when it was last found to hold only a part of a reply.
    incomplete: usize,
    parsed: VecDeque<Value>,
}

impl<S: AsyncRead + Unpin> Replies<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            buffer: BytesMut::new(),
            incomplete: 0,
            parsed: VecDeque::new(),
        }
    }

    pub(super) fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Value>> {
        loop {
            if let Some(reply) = self.parsed.pop_front() {
                return Poll::Ready(Ok(reply));
            }
            // The parser starts over each time. So a long reply is tried again only when it has
            // doubled, or when there is nothing more to read for now.
            if self.buffer.len() > 2 * self.incomplete && self.parse()? {
                continue;
            }
            self.parsed.shrink_to(KEPT_REPLIES);
            self.buffer.reserve(READ_BYTES);
            let read = pin!(self.socket.read_buf(&mut self.buffer)).poll(context);
            if matches!(read, Poll::Ready(Ok(1..)))
                || self.buffer.len() > self.incomplete && self.parse()?
            {
                continue;
            }
            ready!(read)?;
            let end = io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the server");
            return Poll::Ready(Err(end));
        }
    }

    /// Takes whole replies out of the buffer, and tells whether there were any.
    fn parse(&mut self) -> io::Result<bool> {
        let mut input = std::mem::take(&mut self.buffer).freeze();
        let length = input.len();
        while !input.is_empty() {
            match parse_frame(input.clone()) {
                Ok((frame, rest)) => {
                    input.advance(input.len() - rest.len());
                    self.parsed.push_back(Value::from(frame));
                }
                Err(ParseError::Incomplete) => break,
                // The replies before it go out first, and then it is met again.
                Err(_) if !self.parsed.is_empty() => break,
                Err(error) => return Err(io::Error::new(io::ErrorKind::InvalidData, error)),
            }
        }
        self.incomplete = if self.parsed.is_empty() { length } else { 0 };
        self.buffer = if length > KEPT_BYTES && input.len() <= KEPT_BYTES {
            BytesMut::from(&input[..])
        } else {
            // Nothing else refers to the bytes by now, so they are not copied.
            input.into()
        };
        Ok(!self.parsed.is_empty())
    }
}

impl<S: AsyncRead + Unpin> Stream for Replies<S> {
    type Item = io::Result<Value>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_reply(context).map(Some)
    }
}

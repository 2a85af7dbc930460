//! A client's socket, as messages.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use futures::{SinkExt, StreamExt};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio_util::codec::Framed;

use super::failure::{ClientResult, OVER_LIMIT, PROTOCOL_VIOLATION, refuse};

pub struct Wire(pub Framed<MaybeTls, PgWireMessageServerCodec<()>>);

impl Wire {
    /// `None` once the client has hung up. After an error, nothing more can be read.
    pub async fn receive(
        &mut self,
        most_bytes: usize,
    ) -> ClientResult<Option<PgWireFrontendMessage>> {
        let next = poll_fn(|context| match self.0.poll_next_unpin(context) {
            Poll::Pending if self.0.read_buffer().len() > most_bytes => Poll::Ready(refuse(
                OVER_LIMIT,
                format!("a message may have at most {most_bytes} bytes"),
            )),
            Poll::Ready(Some(Err(error))) => {
                Poll::Ready(refuse(PROTOCOL_VIOLATION, error.to_string()))
            }
            next => next.map(|message| Ok(message.and_then(Result::ok))),
        });
        next.await
    }

    /// Waits while the client is slow to read.
    pub async fn send(&mut self, message: PgWireBackendMessage) -> io::Result<()> {
        self.0.feed(message).await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.0.flush().await
    }
}

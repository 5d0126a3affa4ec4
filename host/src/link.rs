//! A two-way stream of messages between a worker and the coordinator: a pair of channels in one
//! process, with a WebSocket between two such pairs otherwise.

use crate::encoding;
use crate::protocol::{HEARTBEAT, SILENCE};
use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

/// A large message goes in fragments of this size, each of which shows that the sender is alive.
const FRAGMENT_BYTES: usize = 256 << 10;

/// One end of a link.
pub struct Link<Out, In> {
    /// Never blocks.
    pub outgoing: UnboundedSender<Out>,
    /// Ends when the link breaks.
    pub incoming: UnboundedReceiver<In>,
}

impl<Out, In> Link<Out, In> {
    /// Two ends.
    pub fn pair() -> (Self, Link<In, Out>) {
        let ((out, other_in), (other_out, incoming)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        (Self { outgoing: out, incoming }, Link { outgoing: other_out, incoming: other_in })
    }

    /// Sends a message. If the link is broken, receiving will tell.
    pub fn send(&self, message: Out) {
        let _ = self.outgoing.send(message);
    }
}

impl<Out: DeserializeOwned, In: Serialize> Link<Out, In> {
    /// Carries this end over a socket, until either breaks or the other side falls silent.
    ///
    /// A frame is a fragment of a batch of messages, and then a byte that is 1 for the last.
    pub async fn carry(mut self, sink: impl Sink<Bytes>, stream: impl Stream<Item = Bytes>) {
        let (mut sink, mut stream) = (std::pin::pin!(sink), std::pin::pin!(stream));
        let write = async {
            let mut batch = Vec::new();
            // A batch with no messages is the heartbeat.
            while timeout(HEARTBEAT, self.incoming.recv_many(&mut batch, 256)).await != Ok(0) {
                let bytes = encoding::encode(&std::mem::take(&mut batch));
                let fragments = bytes.len().div_ceil(FRAGMENT_BYTES);
                for (number, fragment) in (1..).zip(bytes.chunks(FRAGMENT_BYTES)) {
                    sink.send([fragment, &[u8::from(number == fragments)]].concat().into())
                        .await
                        .ok()?;
                }
            }
            Some(())
        };
        let read = async {
            let mut bytes = Vec::new();
            while bytes.len() <= crate::limits::MESSAGE_BYTES {
                let frame = timeout(SILENCE, stream.next()).await.ok()??;
                let (&is_last, fragment) = frame.split_last()?;
                bytes.extend_from_slice(fragment);
                if is_last == 1 {
                    let batch: Vec<Out> = encoding::decode(&std::mem::take(&mut bytes)).ok()?;
                    batch.into_iter().try_for_each(|message| self.outgoing.send(message)).ok()?;
                }
            }
            Some(())
        };
        tokio::select! {
            _ = write => {}
            _ = read => {}
        }
    }
}

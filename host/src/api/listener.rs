//! Accepts connections, with or without TLS.

use axum::serve::Listener;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

const HANDSHAKE: Duration = Duration::from_secs(10);

type Connection = (Either<TcpStream, TlsStream<TcpStream>>, SocketAddr);

struct Port {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    /// A slow handshake must not hold up the others.
    handshakes: JoinSet<Option<Connection>>,
}

impl Listener for Port {
    type Io = Either<TcpStream, TlsStream<TcpStream>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            let (stream, address) = tokio::select! {
                accepted = Listener::accept(&mut self.listener) => accepted,
                Some(shaken) = self.handshakes.join_next() => match shaken {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
            };
            let _ = stream.set_nodelay(true);
            let Some(tls) = &self.tls else { return (Either::Left(stream), address) };
            let handshake = tokio::time::timeout(HANDSHAKE, tls.accept(stream));
            self.handshakes
                .spawn(async move { Some((Either::Right(handshake.await.ok()?.ok()?), address)) });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Serves `router` for ever.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
    router: axum::Router,
) -> io::Result<()> {
    axum::serve(
        Port { listener, tls: tls.map(TlsAcceptor::from), handshakes: JoinSet::new() },
        router,
    )
    .await
}

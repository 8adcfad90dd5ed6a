//! Accepts connections, and limits how many there are and how long each may take.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use super::guard::Guard;
use super::web_config::WebConfig;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 22;
const MAX_HEADER_BYTES: usize = 16 << 10;
const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis server speaks only HTTPS.\n";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    /// The timeout for a TLS handshake, for a request's headers, and for a pause between requests.
    pub request: Duration,
    /// The timeout from a request until the client has read the whole response.
    pub response: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 32,
            request: Duration::from_secs(10),
            response: Duration::from_secs(30),
        }
    }
}

/// Lets a request that waits on purpose keep its connection.
#[derive(Clone)]
pub struct Activity(watch::Sender<Instant>);

impl Activity {
    pub fn last_until(&self, end: Instant) {
        self.0.send_replace(end);
    }
}

/// The task of an open connection.
struct ConnectionHandle {
    task: AbortHandle,
    /// When the connection was accepted, or last received a request.
    active: watch::Receiver<Instant>,
}

pub async fn accept(listener: TcpListener, router: Router, guard: Guard, limits: Limits) -> ! {
    // Dropping the set closes every connection.
    let mut tasks = JoinSet::new();
    let mut open: Vec<ConnectionHandle> = Vec::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // The cause is temporary, such as a lack of file descriptors.
                tracing::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|open| !open.task.is_finished());
        // At the limit, an old connection is closed. Refusing the new one would let stalled clients
        // keep every scrape out.
        let longest_idle = (0..open.len()).min_by_key(|index| *open[*index].active.borrow());
        if let Some(index) = longest_idle.filter(|_| open.len() >= limits.connections) {
            open.swap_remove(index).task.abort();
        }
        let (activity, active) = watch::channel(Instant::now());
        let connection = Connection {
            router: router.clone(),
            guard: guard.clone(),
            limits,
            activity,
        };
        let task = tasks.spawn(async move {
            if let Err(error) = connection.run(stream).await {
                tracing::debug!("a connection has ended: {error:#}");
            }
        });
        open.push(ConnectionHandle { task, active });
    }
}

struct Connection {
    router: Router,
    guard: Guard,
    limits: Limits,
    activity: watch::Sender<Instant>,
}

impl Connection {
    async fn run(self, mut stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let mut configs = self.guard.configs();
        let config = configs.borrow_and_update().clone();
        let Some(tls) = config.tls.clone() else {
            return self.serve_http(stream, config, configs).await;
        };
        let handshake = async {
            let mut first = [HANDSHAKE];
            stream.peek(&mut first).await?;
            if first != [HANDSHAKE] {
                // Closing with the request unread would reset the connection, and lose the answer.
                let _ = stream.read(&mut vec![0; MAX_HEADER_BYTES]).await?;
                stream.write_all(NOT_TLS).await?;
                anyhow::bail!("the client does not speak TLS");
            }
            let accepting = TlsAcceptor::from(tls.server).accept(stream);
            match accepting.into_fallible().await {
                Ok(stream) => Ok(stream),
                Err((error, mut stream)) => {
                    // Closing with input unread would reset the connection, and lose the TLS alert.
                    stream.shutdown().await?;
                    let mut rest = stream.take(MAX_HEADER_BYTES as u64);
                    tokio::io::copy(&mut rest, &mut tokio::io::sink()).await?;
                    Err(error.into())
                }
            }
        };
        let stream = timeout(self.limits.request, handshake).await??;
        self.serve_http(stream, config, configs).await
    }

    async fn serve_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        config: Arc<WebConfig>,
        mut configs: watch::Receiver<Arc<WebConfig>>,
    ) -> anyhow::Result<()> {
        let routes = TowerToHyperService::new(self.router);
        let service = service_fn(|request: Request<Incoming>| {
            self.activity.send_replace(Instant::now());
            let (guard, routes, config) = (self.guard.clone(), routes.clone(), config.clone());
            let activity = Activity(self.activity.clone());
            async move {
                let mut request = request.map(|_| Body::empty());
                request.extensions_mut().insert(activity);
                let headers = request.headers().clone();
                let mut response = match guard.admit(&headers, &config).await {
                    Ok(audience) => {
                        request.extensions_mut().insert(audience);
                        routes.call(request).await?
                    }
                    Err(refusal) => refusal,
                };
                let headers = guard.configs().borrow().headers.clone();
                response.headers_mut().extend(headers);
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.request)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let deadline = || *self.activity.borrow() + self.limits.response;
        while Instant::now() < deadline() {
            tokio::select! {
                ended = &mut connection => return Ok(ended?),
                // After a reload, the client's certificate may no longer be trusted.
                Ok(()) = configs.changed() => connection.as_mut().graceful_shutdown(),
                () = sleep_until(deadline()) => {}
            }
        }
        anyhow::bail!("the client was too slow")
    }
}

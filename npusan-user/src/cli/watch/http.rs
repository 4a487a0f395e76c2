//! An HTTP server on a thread of its own, so that no client can hold up the capture.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use nix::sys::signal::SigSet;
use npusan_activity::limit;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

limit!(CONNECTIONS = "HTTP connections": 32, "open connections to `watch`",
    Refuses("The oldest is closed, so that idle clients cannot lock a scraper out"));
limit!(REQUEST = "HTTP request": 16 << 10, "bytes of a request's head",
    Refuses("The answer is status 431"));

/// A client has this long to send its request and read the answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The server pauses for this long after a failed accept, as when no descriptor is left.
const RETRY: Duration = Duration::from_millis(100);

pub type Response = hyper::Response<Full<Bytes>>;

pub fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

pub fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n").into())
}

/// Answers each GET or HEAD with what `route` gives for its path, until the process ends.
pub fn serve(
    address: SocketAddr,
    route: impl Fn(&str) -> Response + Send + Sync + 'static,
) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address))?;
    let bound = listener.local_addr()?;
    std::thread::Builder::new().name("http".into()).spawn(move || {
        // The capture's thread handles all signals.
        _ = SigSet::all().thread_block();
        runtime.block_on(accept(listener, Arc::new(route)));
    })?;
    Ok(bound)
}

type Route = Arc<dyn Fn(&str) -> Response + Send + Sync>;

async fn accept(listener: TcpListener, route: Route) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        let task = tokio::spawn(tokio::time::timeout(TIMEOUT, answer(client, route.clone())));
        if let Some(oldest) = CONNECTIONS.push_back(&mut open, task) {
            oldest.abort();
        }
    }
}

async fn answer(client: TcpStream, route: Route) -> hyper::Result<()> {
    let service = service_fn(|request: Request<_>| {
        std::future::ready(Ok::<_, Infallible>(match *request.method() {
            Method::GET | Method::HEAD => route(request.uri().path()),
            _ => text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD"),
        }))
    });
    let mut server = http1::Builder::new();
    // A client such as `nc` closes its sending half as soon as it has sent the request.
    server.half_close(true).keep_alive(false).title_case_headers(true).max_buf_size(REQUEST.size);
    server.serve_connection(TokioIo::new(client), service).await
}

//! A small HTTP server on a thread of its own, so that no client can hold up the capture.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::SigSet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// One more closes the oldest, so idle clients cannot lock a scraper out.
const MAX_CONNECTIONS: usize = 32;
/// For the whole exchange.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
/// After a failed accept, as when no descriptor is left.
const RETRY: Duration = Duration::from_millis(100);

pub struct Response {
    /// As in `200 OK`.
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: Arc<str>,
}

impl Response {
    pub fn text(status: &'static str, text: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{text}\n").into() }
    }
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
        // Signals are the capture's to take.
        _ = SigSet::all().thread_block();
        runtime.block_on(accept(listener, Arc::new(route)));
    })?;
    Ok(bound)
}

async fn accept(
    listener: TcpListener,
    route: Arc<impl Fn(&str) -> Response + Send + Sync + 'static>,
) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(tokio::time::timeout(TIMEOUT, answer(client, route.clone()))));
    }
}

async fn answer(mut client: TcpStream, route: Arc<impl Fn(&str) -> Response>) -> io::Result<()> {
    let request = read_request(&mut client).await?;
    let method = request.as_ref().map(|(method, _)| method.as_str());
    let Response { status, content_type, body } = match (&request, method) {
        (Some((_, path)), Some("GET" | "HEAD")) => route(path),
        (Some(_), _) => Response::text("405 Method Not Allowed", "only GET and HEAD"),
        (None, _) => Response::text("400 Bad Request", "bad request"),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all(head.as_bytes()).await?;
    if method != Some("HEAD") {
        client.write_all(body.as_bytes()).await?;
    }
    client.shutdown().await
}

/// The method, and the path without its query; `None` if the request is malformed or too long.
async fn read_request(client: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut buffer, mut len) = (vec![0; MAX_REQUEST_BYTES], 0);
    loop {
        match client.read(&mut buffer[len..]).await? {
            0 => return Ok(None),
            read => len += read,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]) {
            Ok(httparse::Status::Partial) if len < buffer.len() => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request.method.map(str::to_owned).zip(path.map(str::to_owned)));
            }
            _ => return Ok(None),
        }
    }
}

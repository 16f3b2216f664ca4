//! Serves the metrics to this machine alone.

use std::convert::Infallible;
use std::future::pending;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::report::status::Status;
use crate::settings::Settings;

/// Any user can connect, and must not be able to use up the daemon's files or memory.
const MOST_CLIENTS: usize = 16;
const CLIENT_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: usize = 16 << 10;
const RETRY: Duration = Duration::from_secs(30);

pub async fn serve(statuses: watch::Receiver<Status>, mut settings: watch::Receiver<Settings>) {
    loop {
        let port = settings.borrow().report.metrics_port;
        let moved = async { settings.wait_for(|settings| settings.report.metrics_port != port).await.is_ok() };
        tokio::select! {
            never = listen(port, &statuses) => match never {},
            goes_on = moved => if !goes_on { return },
        }
    }
}

async fn listen(port: u16, statuses: &watch::Receiver<Status>) -> Infallible {
    if port == 0 {
        return pending().await;
    }
    let mut told = false;
    let listener = loop {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => break listener,
            Err(_) if std::mem::replace(&mut told, true) => {}
            Err(error) => tracing::warn!("cannot serve the metrics on port {port}: {error}"),
        }
        sleep(RETRY).await;
    };
    let mut clients = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                Ok((stream, _)) => clients.push(timeout(CLIENT_LIMIT, answer(stream, statuses.clone()))),
                Err(_) => sleep(Duration::from_secs(1)).await,
            },
            Some(_) = clients.next() => {}
        }
    }
}

async fn answer(stream: TcpStream, statuses: watch::Receiver<Status>) {
    let service = service_fn(move |request| {
        let mut response = Response::new(String::new());
        if [Method::GET, Method::HEAD].contains(request.method()) && request.uri().path() == "/metrics" {
            *response.body_mut() = super::render(&statuses.borrow());
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        } else {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(LONGEST_REQUEST).serve_connection(TokioIo::new(stream), service).await.ok();
}

//! One attempt: a request raced across a name's addresses, and its body read within limits.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::{Client, Request, Response};
use tokio::time::{sleep, timeout};

use super::cause::{cause, transport_failure};
use super::{Failure, Reply, Service};
use crate::fetch::http::route::Route;

/// S3 answers with eight. More than this would take too long to go through in one attempt.
const MOST_ADDRESSES: usize = 16;
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);
/// Bounds a body that never quite falls silent.
const LONGEST_BODY: Duration = Duration::from_secs(30);

/// The first response from any address. Dropping the other requests closes their connections.
pub async fn race(service: &Service, client: &Client, request: &Request, attempt: u32) -> Result<Response, Failure> {
    let route = Route::default();
    // Each attempt starts one address further on, in case the first is the one that says "later".
    let ask = |number: usize| ask(service, client, request, &route, number + attempt as usize);
    let mut racing = FuturesUnordered::from_iter([ask(0)]);
    let mut started = 1;
    let mut worst: Option<Failure> = None;
    loop {
        tokio::select! {
            outcome = racing.next() => match outcome {
                Some(Ok(response)) => return Ok(response),
                // A refused certificate or login says more than another address's silence.
                Some(Err(failure)) => worst = worst.filter(|worst| !worst.passing).or(Some(failure)),
                None => {}
            },
            () = sleep(LONGEST_HEAD_START.min(service.silence / 3)) => {}
        }
        if started < route.addresses().min(MOST_ADDRESSES) {
            racing.push(ask(started));
            started += 1;
        } else if racing.is_empty()
            && let Some(failure) = worst
        {
            return Err(failure);
        }
    }
}

async fn ask(
    service: &Service,
    client: &Client,
    request: &Request,
    route: &Route,
    address: usize,
) -> Result<Response, Failure> {
    let silence = service.silence;
    let request = request.try_clone();
    let request = request.ok_or_else(|| Failure::lasting(service.unreachable, "a streamed body cannot be repeated"))?;
    match timeout(silence, route.to_address(address, || client.execute(request))).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(error)) => Err(transport_failure(service, &error, route.proxy())),
        Err(_) => {
            let through = route.proxy().map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
            Err(Failure::passing(service.unreachable, format!("no reply within {silence:?}{through}")))
        }
    }
}

pub async fn next_chunk(service: &Service, response: &mut Response) -> Result<Option<Bytes>, Failure> {
    let failed = |message| Failure::passing(service.unreachable, message);
    match timeout(service.silence, response.chunk()).await {
        Ok(chunk) => chunk.map_err(|error| failed(format!("the reply was cut short: {}", cause(&error)))),
        Err(_) => Err(failed(format!("the reply stalled for {:?}", service.silence))),
    }
}

pub async fn read(service: &Service, mut response: Response) -> Result<Reply, Failure> {
    let body = timeout(LONGEST_BODY, body(service, &mut response)).await.map_err(|_| {
        Failure::lasting(service.unreachable, format!("the reply was not complete after {LONGEST_BODY:?}"))
    })??;
    let headers = std::mem::take(response.headers_mut());
    Ok(Reply { url: response.url().clone(), status: response.status(), headers, body })
}

async fn body(service: &Service, response: &mut Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(service, response).await? {
        if body.len() + chunk.len() <= service.limit {
            body.extend_from_slice(&chunk);
        } else if response.status().is_success() {
            let message = format!("the reply is larger than {} bytes", service.limit);
            return Err(Failure::lasting(service.unreachable, message));
        } else {
            // An error's status still counts, however long the page that comes with it.
            break;
        }
    }
    Ok(body)
}

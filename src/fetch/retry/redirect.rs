//! Follows redirects, for the services that allow it.
//!
//! reqwest's own following would drop the proxy's login at another host, and carry tokens there that it does not know.

use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{Client, Request, Response};

use super::attempt::race;
use super::{Failure, Service, cause};
use crate::fetch::http::shown;

const MOST_REDIRECTS: usize = 10;

/// The response at the end of the trail.
pub async fn open(service: &Service, client: &Client, request: &Request, attempt: u32) -> Result<Response, Failure> {
    let mut response = race(service, client, request, attempt).await?;
    for _ in 0..=MOST_REDIRECTS {
        let Some(next) = next_request(service, client, request, &response)? else { return Ok(response) };
        response = race(service, client, &next, attempt).await.map_err(|failure| Failure {
            problem: failure.problem.at(format_args!("redirected to {}", shown(next.url()))),
            ..failure
        })?;
    }
    Err(Failure::lasting(service.unreachable, format!("more than {MOST_REDIRECTS} redirects")))
}

fn next_request(
    service: &Service,
    client: &Client,
    first: &Request,
    response: &Response,
) -> Result<Option<Request>, Failure> {
    let follow = service.redirects && matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let Some(location) = response.headers().get(LOCATION).filter(|_| follow) else { return Ok(None) };
    let url = response.url().join(&String::from_utf8_lossy(location.as_bytes())).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Failure::lasting(service.unreachable, "redirected to what is not an HTTP URL"))?;
    let mut headers = first.headers().clone();
    if url.origin() != first.url().origin() {
        headers.remove(AUTHORIZATION);
    }
    let request = client.get(url).headers(headers).build();
    request.map(Some).map_err(|error| Failure::lasting(service.unreachable, cause(&error)))
}

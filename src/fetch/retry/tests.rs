//! The retry policy against servers that misbehave.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use super::*;
use crate::fetch::http::{Http, Resolver, with_system_roots};
use crate::fetch::testing::{Answer, Fault, Server};

const SERVICE: Service = Service {
    silence: Duration::from_secs(1),
    limit: 1000,
    ..Service::new(Code::StoreUnreachable, |reply| by_status(reply, Code::StoreDenied))
};

fn get(server: &Server) -> RequestBuilder {
    Http::new().direct().unwrap().get(server.url("/object"))
}

async fn body(request: RequestBuilder) -> Result<Option<String>> {
    Ok(send(&SERVICE, request).await?.map(|reply| String::from_utf8(reply.body).unwrap()))
}

#[tokio::test]
async fn passing_faults_are_tried_again() {
    let server = Server::new(|asked| match asked.number {
        0 => Answer::SILENCE,
        1 => Answer::new(200, "half and half").after(4, Fault::Cut),
        2 => Answer::new(429, ""),
        _ => Answer::new(200, "whole"),
    });
    assert_eq!(body(get(&server)).await.unwrap().as_deref(), Some("whole"));
}

#[tokio::test]
async fn absent_and_final_are_asked_once() {
    let absent = Server::new(|_| Answer::new(404, ""));
    assert_eq!(body(get(&absent)).await, Ok(None));
    let denied = Server::new(|_| Answer::new(403, "<Error><Code>No</Code><Message>A &amp; B</Message></Error>"));
    let problem = body(get(&denied)).await.unwrap_err();
    assert_eq!(problem, Problem::new(Code::StoreDenied, "403 Forbidden: No: A & B").at(denied.url("/object")));
    assert_eq!((absent.asked().len(), denied.asked().len()), (1, 1));
}

#[tokio::test]
async fn a_short_retry_after_is_sat_out() {
    let opens = std::sync::OnceLock::new();
    let server = Server::new(move |_| match *opens.get_or_init(|| Instant::now() + Duration::from_secs(1)) {
        opens if Instant::now() < opens => Answer::new(503, "").with("Retry-After", "1"),
        _ => Answer::new(200, "open"),
    });
    assert_eq!(body(get(&server)).await.unwrap().as_deref(), Some("open"));
    assert_eq!(server.asked().len(), 2);
}

#[tokio::test]
async fn a_long_retry_after_holds_back_later_calls() {
    let server = Server::new(|_| {
        let (now, then) = ("Mon, 01 Jan 2001 00:00:00 GMT", "Mon, 01 Jan 2001 00:04:00 GMT");
        Answer::new(429, "").with("Date", now).with("Retry-After", then)
    });
    body(get(&server)).await.unwrap_err();
    assert!(body(get(&server)).await.unwrap_err().message.ends_with("(Retry-After: 240 s)"));
    assert_eq!(server.asked().len(), 1);
}

#[tokio::test]
async fn one_attempt_reaches_the_live_address_behind_silent_and_closed_ones() {
    let live = Server::new(|_| Answer::new(200, "live"));
    let at = |last: u8| SocketAddr::from(([127, 0, 0, last], live.address.port()));
    let silent = [2, 3].map(|last| Server::at(at(last), |_| Answer::SILENCE));
    let addresses: Vec<IpAddr> = [2, 4, 3, 1].map(|last| at(last).ip()).into();
    let client = with_system_roots(Http::builder().dns_resolver(Resolver::fixed(addresses))).unwrap();
    let request = client.get(format!("http://many.test:{}/", live.address.port()));
    assert_eq!(require(&Service { attempts: 1, ..SERVICE }, request).await.unwrap().body, b"live");
    assert_eq!(silent.map(|server| server.asked().len()), [1, 1]);
}

#[tokio::test]
async fn a_wrong_clock_is_blamed_only_for_a_signature() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(7200));
    let server = Server::new(move |_| Answer::new(403, "").with("Date", date.clone()));
    let problem = body(get(&server).header("authorization", "AWS4-HMAC-SHA256 x")).await.unwrap_err();
    assert_eq!(problem.code, Code::ClockSkew);
    assert!(problem.message.contains("s behind the server's"), "{problem}");
    assert_eq!(body(get(&server).bearer_auth("x")).await.unwrap_err().code, Code::StoreDenied);
}

#[tokio::test]
async fn a_reply_over_the_limit_is_refused_but_a_long_error_page_keeps_its_meaning() {
    let large = Server::new(|_| Answer::new(200, [b'x'; 1001]));
    assert!(body(get(&large)).await.unwrap_err().message.ends_with("larger than 1000 bytes"));
    assert_eq!(body(get(&Server::new(|_| Answer::new(404, [b'x'; 5000])))).await, Ok(None));
}

#[tokio::test]
async fn errors_give_the_cause_and_neither_login_nor_query() {
    let echo = Server::new(|asked| Answer::new(400, format!("cannot serve {}", asked.target)));
    let closed = SocketAddr::from(([127, 0, 0, 5], echo.address.port()));
    for (address, cause) in
        [(echo.address, "400 Bad Request: cannot serve /a?…"), (closed, "Connection refused (os error 111)")]
    {
        let request = Http::new().direct().unwrap().get(format!("http://me:hunter2@{address}/a?sig=hunter3"));
        assert_eq!(body(request).await.unwrap_err().message, format!("http://{address}/a: {cause}"));
    }
}

//! Proxies and TLS, as a caller of the retry policy meets them.

use rustls::pki_types::PrivatePkcs8KeyDer;

use super::*;
use crate::fetch::retry::{self, Service};
use crate::fetch::testing::{Answer, Server};
use crate::problem::Problem;

const SERVICE: Service = Service {
    attempts: 1,
    redirects: true,
    untrusted: Code::ControllerUntrusted,
    ..Service::new(Code::StoreUnreachable, |reply| retry::by_status(reply, Code::StoreDenied))
};

fn proxy() -> Server {
    Server::new(|asked| match asked.header("proxy-authorization") {
        // me:p@ss
        "Basic bWU6cEBzcw==" if asked.target.ends_with("/moved") => {
            Answer::new(302, "").with("Location", "http://other.test/b")
        }
        "Basic bWU6cEBzcw==" => Answer::new(200, &asked.target),
        _ => Answer::new(407, ""),
    })
}

async fn get_through(proxy: String, url: &str) -> Result<Vec<u8>> {
    let variables = move |name: &str| name.starts_with("http").then(|| proxy.clone());
    Ok(retry::require(&SERVICE, with_system_roots(through(variables))?.get(url)).await?.body)
}

#[tokio::test]
async fn the_first_call_logs_in_to_the_proxy() {
    let body = get_through(format!("http://me:p%40ss@{}", proxy().address), "http://store.test/a").await;
    assert_eq!(body.unwrap(), b"http://store.test/a");
}

#[tokio::test]
async fn the_login_goes_with_a_redirect_to_another_host() {
    let body = get_through(format!("http://me:p%40ss@{}", proxy().address), "http://store.test/moved").await;
    assert_eq!(body.unwrap(), b"http://other.test/b");
}

#[tokio::test]
async fn a_proxy_that_refuses_or_is_down_is_blamed_without_its_password() {
    let address = proxy().address;
    for (proxy, cause) in [(address.to_string(), "407"), (format!("127.0.0.5:{}", address.port()), "refused")] {
        for url in ["http://store.test/a", "https://store.test/a"] {
            let problem = get_through(format!("http://me:hunter2@{proxy}"), url).await.unwrap_err();
            assert_eq!(problem.code, Code::ProxyFailed, "{problem}");
            assert!(problem.message.contains(cause) && !problem.message.contains("hunter2"), "{problem}");
        }
    }
}

/// What a client makes of a server whose self-signed certificate is valid from this year on.
async fn handshake(year: i32, client: impl FnOnce(reqwest::Certificate) -> Client) -> Problem {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_before = rcgen::date_time_ymd(year, 1, 1);
    let certificate = params.self_signed(&key).unwrap().der().clone();
    let client = client(reqwest::Certificate::from_der(&certificate).unwrap());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let request = client.get(format!("https://{}/", listener.local_addr().unwrap()));
    tokio::spawn(async move { acceptor.accept(listener.accept().await?.0).await });
    retry::send(&SERVICE, request).await.err().unwrap()
}

#[tokio::test]
async fn a_certificate_from_the_future_points_at_the_clock() {
    let problem = handshake(3000, |root| Http::builder().tls_certs_only([root]).build().unwrap()).await;
    assert_eq!(problem.code, Code::ClockSkew, "{problem}");
}

#[tokio::test]
async fn a_certificate_from_no_system_ca_is_refused() {
    let problem = handshake(2000, |_| Http::new().direct().unwrap()).await;
    assert_eq!(problem.code, Code::ControllerUntrusted, "{problem}");
}

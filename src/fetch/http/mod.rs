//! The shared HTTP clients. Each is built when it is first needed.

mod proxy;
mod roots;
pub(super) mod route;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, ClientBuilder};
pub use route::Resolver;
use url::Url;

use crate::problem::{Code, OrProblem, Result};

/// Shorter than any cloud's NAT or load balancer keeps a quiet connection, and an idle daemon holds none.
const IDLE: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Http(Arc<Clients>);

#[derive(Default)]
struct Clients {
    proxied: OnceLock<Result<Client>>,
    direct: OnceLock<Result<Client>>,
}

impl Http {
    pub fn new() -> Self {
        Self::default()
    }

    /// For stores, mirrors and cloud APIs: honours the proxy variables and follows redirects.
    pub fn proxied(&self) -> Result<Client> {
        self.0.proxied.get_or_init(|| proxied(proxy::Proxies::read(super::variable)?)).clone()
    }

    /// For metadata services: never uses a proxy, and follows no redirect.
    pub fn direct(&self) -> Result<Client> {
        self.0.direct.get_or_init(|| with_system_roots(Self::builder())).clone()
    }

    /// What `direct` starts from. The caller must set the TLS roots, with `tls_backend_preconfigured` or `tls_certs_only`.
    pub fn builder() -> ClientBuilder {
        Client::builder()
            .user_agent(concat!("nodeupd/", env!("CARGO_PKG_VERSION")))
            // With HTTP/2 a retry would share the silent connection, and downloads one congestion window.
            .http1_only()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .referer(false)
            .dns_resolver(Resolver::default())
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(2)
    }
}

fn proxied(proxies: proxy::Proxies) -> Result<Client> {
    let choose = move |url: &Url| {
        let proxy = proxies.for_url(url).cloned();
        route::note_proxy(proxy.as_ref());
        proxy
    };
    let builder = Http::builder().redirect(reqwest::redirect::Policy::limited(10));
    with_system_roots(builder.proxy(reqwest::Proxy::custom(choose)))
}

fn with_system_roots(builder: ClientBuilder) -> Result<Client> {
    let tls = roots::client_config().or_problem(Code::FactsUnavailable, "set up TLS")?;
    builder.tls_backend_preconfigured(tls).build().or_problem(Code::FactsUnavailable, "set up the HTTP client")
}

/// A URL as it may be printed: without its login, query or fragment.
pub fn shown(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

//! The shared HTTP clients. Each is built when it is first needed, and none follows a redirect by itself.

mod proxy;
mod roots;
pub(super) mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, ClientBuilder};
pub use route::Resolver;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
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

    /// For stores, mirrors and cloud APIs: honours the proxy variables.
    pub fn proxied(&self) -> Result<Client> {
        proxy::Proxies::read(super::variable)?;
        self.0.proxied.get_or_init(|| with_system_roots(through(super::variable))).clone()
    }

    /// For metadata services: never uses a proxy.
    pub fn direct(&self) -> Result<Client> {
        self.0.direct.get_or_init(|| with_system_roots(Self::builder())).clone()
    }

    /// A new client that honours the proxy variables and presents a certificate.
    pub fn presenting(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Client> {
        let tls = roots::client_config().and_then(|tls| tls.with_client_auth_cert(chain, key));
        build(Self::proxied_builder()?, tls.or_problem(Code::CertificateFailed, "the client certificate")?)
    }

    /// Like `builder`, but honours the proxy variables.
    pub fn proxied_builder() -> Result<ClientBuilder> {
        proxy::Proxies::read(super::variable).map(|_| through(super::variable))
    }

    /// Like `builder`, but honours another process's proxy variables.
    pub fn builder_with(variables: BTreeMap<String, String>) -> Result<ClientBuilder> {
        let variable = move |name: &str| variables.get(name).cloned();
        proxy::Proxies::read(&variable)?;
        Ok(through(variable))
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

/// The proxy that a request goes through, with its login.
pub fn proxy_for(url: &Url) -> Result<Option<Url>> {
    Ok(proxy::Proxies::read(super::variable)?.for_url(url).cloned())
}

/// The variables are read for each connection, since a config may bring its own.
fn through(variable: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> ClientBuilder {
    Http::builder().proxy(reqwest::Proxy::custom(move |url: &Url| {
        let proxy = proxy::Proxies::read(&variable).ok()?.for_url(url).cloned();
        route::note_proxy(proxy.as_ref());
        proxy
    }))
}

pub(super) fn with_system_roots(builder: ClientBuilder) -> Result<Client> {
    let tls = roots::client_config().or_problem(Code::FactsUnavailable, "set up TLS")?;
    build(builder, tls.with_no_client_auth())
}

fn build(builder: ClientBuilder, tls: rustls::ClientConfig) -> Result<Client> {
    builder.tls_backend_preconfigured(tls).build().or_problem(Code::FactsUnavailable, "set up the HTTP client")
}

/// A URL as it may be printed: without its login, query or fragment.
pub fn shown(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

//! The clock, DNS and the proxy, each tried only on servers that the node uses anyway.

use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, select_ok};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use url::Url;

use crate::cloud::{Provider, metadata};
use crate::fetch::http::{Http, proxy_for};
use crate::problem::{Code, OrProblem, Problem, Result};

const LIMIT: Duration = Duration::from_secs(3);
/// The smallest skew for which a service refuses a signature.
const TOLERATED_MINUTES: u64 = 5;

/// A server, and the way to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub url: Url,
    pub heeds_proxy: bool,
}

impl Server {
    pub fn proxied(url: Url) -> Self {
        Self { url, heeds_proxy: true }
    }

    /// The name that this machine has to look up, which is the proxy's if there is one.
    fn name(&self) -> Option<String> {
        let proxy = proxy_for(&self.url).ok().flatten().filter(|_| self.heeds_proxy);
        proxy.as_ref().unwrap_or(&self.url).domain().map(str::to_owned)
    }
}

/// The servers that a failure was with. A request's problem always has its URL.
pub fn named_in(problem: &Problem) -> Vec<Server> {
    let words = problem.message.split(|c: char| c.is_whitespace() || "\"'".contains(c));
    let urls = words.filter(|word| word.starts_with("http://") || word.starts_with("https://"));
    let urls = urls.filter_map(|word| Url::parse(word.trim_end_matches([':', ';', ',', ')'])).ok()?.join("/").ok());
    let heeds_proxy = !matches!(problem.code, Code::ControllerUnreachable | Code::ControllerUntrusted);
    let mut servers: Vec<_> = urls.map(|url| Server { url, heeds_proxy }).collect();
    servers.dedup();
    servers
}

/// Of servers that stand in for each other, one must have an address. Gives its name, if it took a lookup.
pub async fn resolve_any(servers: &[Server]) -> Result<Option<String>> {
    let names: Option<Vec<_>> = servers.iter().map(Server::name).collect();
    let Some(mut names) = names.filter(|names| !names.is_empty()) else { return Ok(None) };
    names.dedup();
    match timeout(LIMIT, select_ok(names.iter().cloned().map(resolve).map(Box::pin))).await {
        Ok(Ok((name, _))) => Ok(Some(name)),
        Ok(Err(error)) => Err(dns_problem(&names, &error.to_string())),
        Err(_) => Err(dns_problem(&names, &format!("no answer within {} s", LIMIT.as_secs()))),
    }
}

async fn resolve(name: String) -> std::io::Result<String> {
    drop(lookup_host((name.as_str(), 0)).await?);
    Ok(name)
}

fn dns_problem(names: &[String], cause: &str) -> Problem {
    let conf = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers: Vec<_> = conf.lines().filter_map(|line| line.strip_prefix("nameserver")).map(str::trim).collect();
    let servers = if servers.is_empty() { "no name server".to_owned() } else { servers.join(", ") };
    Problem::new(Code::DnsFailed, format!("{}: {cause} (/etc/resolv.conf has {servers})", names.join(", ")))
}

/// Gives the proxy that these servers are reached through, if there is one and it takes connections.
pub async fn proxy(servers: &[Server]) -> Result<Option<String>> {
    // This finds a malformed variable.
    drop(Http::proxied_builder()?);
    let mut proxied = servers.iter().filter(|server| server.heeds_proxy);
    let Some(proxy) = proxied.find_map(|server| proxy_for(&server.url).ok().flatten()) else { return Ok(None) };
    let shown = proxy.origin().ascii_serialization();
    let address = format!("{}:{}", proxy.host_str().unwrap_or_default(), proxy.port_or_known_default().unwrap_or(80));
    let place = format!("proxy {shown}");
    let connected = timeout(LIMIT, TcpStream::connect(address)).await.or_problem(Code::ProxyFailed, &place)?;
    connected.or_problem(Code::ProxyFailed, place).map(|_| Some(shown))
}

/// Compares the clock with the servers', and with the metadata service's. Gives one that agrees, if any tells the time.
pub async fn clock(servers: &[Server], provider: Option<Provider>) -> Result<Option<String>> {
    let mut servers = servers.to_vec();
    servers.extend(metadata_service(provider).await);
    let mut witness = None;
    for (server, time) in servers.iter().zip(join_all(servers.iter().map(time_at)).await) {
        let (skew, direction) = match time.map(|time| time.elapsed()) {
            Some(Ok(skew)) => (skew, "ahead of"),
            Some(Err(error)) => (error.duration(), "behind"),
            None => continue,
        };
        let (minutes, name) = ((skew.as_secs() + 30) / 60, server.url.origin().ascii_serialization());
        if minutes > TOLERATED_MINUTES {
            let cause = format!("this machine's clock is {minutes} minutes {direction} that of {name}");
            return Err(Problem::new(Code::ClockSkew, cause));
        }
        witness = witness.or(Some(name));
    }
    Ok(witness)
}

/// On the other clouds the daemon may never ask it, as when there is a config drive.
async fn metadata_service(provider: Option<Provider>) -> Option<Server> {
    let provider = provider.filter(|provider| matches!(provider, Provider::Aws | Provider::Gce | Provider::Azure))?;
    if provider == Provider::Aws && crate::cloud::aws::is_metadata_disabled() {
        return None;
    }
    let url = metadata::Service::new(provider, &Http::new()).url("/").await.ok()?;
    Some(Server { url, heeds_proxy: false })
}

/// A wrong clock fails every certificate, so none is checked. The request is bare, and only the date is read.
async fn time_at(server: &Server) -> Option<SystemTime> {
    let builder = if server.heeds_proxy { Http::proxied_builder().ok()? } else { Http::builder() };
    let client = builder.tls_certs_only([]).tls_danger_accept_invalid_certs(true).timeout(LIMIT).build().ok()?;
    let response = client.head(server.url.origin().ascii_serialization()).send().await.ok()?;
    // A cache gives the date on which it fetched the page.
    let date = response.headers().get("date").filter(|_| !response.headers().contains_key("age"))?;
    httpdate::parse_http_date(date.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_of_a_failure_are_found_in_its_message() {
        let message = "s3://b/k: https://b.example/k: no reply; Head \"http://[fd00::1]:81/v2\": refused; http://: x";
        let servers = named_in(&Problem::new(Code::StoreUnreachable, message));
        let urls: Vec<_> = servers.iter().map(|server| server.url.as_str()).collect();
        assert_eq!(urls, ["https://b.example/", "http://[fd00::1]:81/"]);
    }
}

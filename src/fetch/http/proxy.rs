//! The proxy variables, with the meaning that Go gives them, since kubelet and containerd read the same ones.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::{Host, Url};

use crate::problem::{Code, Problem, Result};

pub struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    exceptions: Vec<Exception>,
}

/// One entry of `NO_PROXY`.
enum Exception {
    All,
    Range(IpNet),
    Socket(SocketAddr),
    Domain { name: String, itself: bool, port: Option<u16> },
}

impl Proxies {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let either = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
        let proxy = |name: &str| either(name).map(|text| parse(text.trim()).map_err(|p| p.at(name))).transpose();
        let exceptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
        Ok(Self {
            http: proxy("HTTP_PROXY")?,
            https: proxy("HTTPS_PROXY")?,
            exceptions: exceptions.split([',', ' ', '\t']).filter_map(Exception::parse).collect(),
        })
    }

    pub fn for_url(&self, url: &Url) -> Option<&Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let (host, port) = (url.host()?, url.port_or_known_default()?);
        let direct = is_local(&host) || self.exceptions.iter().any(|exception| exception.covers(&host, port));
        proxy.as_ref().filter(|_| !direct)
    }
}

/// The value may hold a password, so the error never repeats it.
fn parse(text: &str) -> Result<Url> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Problem::new(Code::ProxyFailed, "only http:// and https:// proxies are supported")),
        Err(error) => Err(Problem::new(Code::ProxyFailed, format!("not a URL: {error}"))),
    }
}

/// A proxy could only reach its own loopback and link-local addresses, never this machine's.
fn is_local(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_link_local(),
        Host::Ipv6(address) => address.is_loopback() || address.is_unicast_link_local(),
    }
}

impl Exception {
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::All);
        }
        let address = entry.trim_matches(['[', ']']).parse::<IpAddr>().map(IpNet::from);
        if let Ok(range) = entry.parse().or(address) {
            return Some(Self::Range(range));
        }
        if let Ok(socket) = entry.parse() {
            return Some(Self::Socket(socket));
        }
        let (pattern, port) = match entry.rsplit_once(':') {
            Some((pattern, port)) => (pattern, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        let name = pattern.trim_start_matches(['*', '.']);
        let itself = name == pattern;
        (!name.is_empty()).then(|| Self::Domain { name: name.trim_end_matches('.').to_owned(), itself, port })
    }

    fn covers(&self, host: &Host<&str>, port: u16) -> bool {
        let address = match *host {
            Host::Ipv4(address) => Some(IpAddr::V4(address)),
            Host::Ipv6(address) => Some(IpAddr::V6(address)),
            Host::Domain(_) => None,
        };
        match (self, host) {
            (Self::All, _) => true,
            (Self::Range(range), _) => address.is_some_and(|address| range.contains(&address)),
            (Self::Socket(socket), _) => address == Some(socket.ip()) && port == socket.port(),
            (Self::Domain { name, itself, port: only }, Host::Domain(host)) => {
                let prefix = host.trim_end_matches('.').strip_suffix(name.as_str());
                prefix.is_some_and(|prefix| prefix.ends_with('.') || (prefix.is_empty() && *itself))
                    && only.is_none_or(|only| only == port)
            }
            (Self::Domain { .. }, _) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Proxies> {
        Proxies::read(|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn no_proxy_takes_domains_ports_and_ranges() {
        let list = "Plain.test, .sub.test,*.star.test,port.test:8080,10.0.0.0/8,192.0.2.1,192.0.2.2:81,fd00::/8,,";
        let proxies = read(&[("http_proxy", "proxy.test:3128"), ("no_proxy", list)]).unwrap();
        let proxied = |host: &str| proxies.for_url(&format!("http://{host}/").parse().unwrap()).is_some();
        let direct = "plain.test a.plain.test plain.test. a.sub.test a.star.test port.test:8080 10.1.2.3 192.0.2.1:5 \
                      192.0.2.2:81 [fd00::1] localhost 127.0.0.2 [::1] [fe80::1]";
        for host in direct.split(' ') {
            assert!(!proxied(host), "{host}");
        }
        for host in "notplain.test sub.test star.test port.test 192.0.2.2 192.0.2.3 [2001:db8::1]".split(' ') {
            assert!(proxied(host), "{host}");
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_upper_case_wins() {
        let proxies = read(&[("HTTPS_PROXY", "http://upper.test"), ("https_proxy", "http://lower.test")]).unwrap();
        assert_eq!(proxies.for_url(&"https://a.test".parse().unwrap()).unwrap().host_str(), Some("upper.test"));
        assert!(proxies.for_url(&"http://a.test".parse().unwrap()).is_none());
    }

    #[test]
    fn a_bad_value_is_named_but_not_repeated() {
        for value in ["http://me:hunter2@proxy.test:port", "socks5://me:hunter2@proxy.test"] {
            let problem = read(&[("HTTPS_PROXY", value)]).err().unwrap();
            assert_eq!(problem.code, Code::ProxyFailed);
            assert!(problem.message.starts_with("HTTPS_PROXY: ") && !problem.message.contains("hunter2"));
        }
    }
}

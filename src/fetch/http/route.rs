//! Which of a name's addresses a request goes to, and which proxy it met.
//!
//! reqwest moves on to a second address only if the first refuses the connection, and has no per-request say in
//! resolving. So the retry policy runs each request inside a `Route`, which the resolver finds through its task.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use crate::guarded::Guarded;

tokio::task_local! {
    static CURRENT: (Route, usize);
}

/// Shared by the requests of one attempt, so that they count through the same list even if DNS shuffles it.
#[derive(Clone, Default)]
pub struct Route(Arc<Mutex<Learned>>);

#[derive(Default)]
struct Learned {
    addresses: BTreeMap<String, Vec<IpAddr>>,
    proxy: Option<String>,
}

impl Route {
    /// Runs a request that connects, if it must, to the address of this number.
    pub async fn to_address<F: Future>(&self, number: usize, request: impl FnOnce() -> F) -> F::Output {
        CURRENT.scope((self.clone(), number), async move { request().await }).await
    }

    /// How many addresses there are to try, as far as is known yet.
    pub fn addresses(&self) -> usize {
        self.0.held().addresses.values().map(Vec::len).max().unwrap_or(1)
    }

    pub fn proxy(&self) -> Option<String> {
        self.0.held().proxy.clone()
    }
}

pub fn note_proxy(proxy: Option<&Url>) {
    if let Ok((route, _)) = CURRENT.try_with(Clone::clone) {
        route.0.held().proxy = proxy.map(|url| url.origin().ascii_serialization());
    }
}

/// The system's resolver, or a fixed list that stands for every name.
#[derive(Clone, Default)]
pub struct Resolver {
    fixed: Vec<IpAddr>,
}

impl Resolver {
    /// With an empty list the system is asked. Use this rather than `resolve_to_addrs`, which would not move on
    /// from an address that accepts and stays silent.
    pub fn fixed(addresses: Vec<IpAddr>) -> Self {
        Self { fixed: addresses }
    }

    async fn all(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        if !self.fixed.is_empty() {
            return Ok(self.fixed.clone());
        }
        Ok(tokio::net::lookup_host((name, 0)).await?.map(|socket| socket.ip()).collect())
    }

    async fn choose(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let Ok((route, number)) = CURRENT.try_with(Clone::clone) else { return self.all(name).await };
        let known = route.0.held().addresses.get(name).cloned();
        let mut addresses = match known {
            Some(addresses) => addresses,
            None => self.all(name).await?,
        };
        route.0.held().addresses.insert(name.to_owned(), addresses.clone());
        let start = number.checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(start);
        // With one of the other family beside it, a broken IPv6 route costs only the connector's 300 ms.
        let first = addresses.first().copied();
        let other = addresses.into_iter().find(|address| first.is_some_and(|it| it.is_ipv4() != address.is_ipv4()));
        Ok(first.into_iter().chain(other).collect())
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.choose(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

//! Scaleway.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use url::{Position, Url};

use super::instance::{Document, Instance};
use super::metadata::{Dialect, FAILED, Service};
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::problem::{OrProblem, Result};
use crate::secret::Secret;

const CONF: &str = "/conf";
const USER_DATA: &str = "/user_data/cloud-init";
const KEPT: [&str; 6] = ["/id", "/zone", "/commercial_type", "/hostname", "/private_ip", "/public_ip/address"];
const USER_DATA_LIMIT: u64 = 1 << 20;
const USER_DATA_TIME: Duration = Duration::from_secs(3);

pub(super) const DIALECT: Dialect =
    Dialect { addresses: || &["http://169.254.42.42", "http://[fd00:42::42]"], ..Dialect::PLAIN };

pub(super) struct Scaleway(pub Service);

impl Scaleway {
    async fn conf(&self) -> Result<Document<'static>> {
        Document::parse(CONF, &self.0.required(&format!("{CONF}?format=json")).await?)
    }
}

impl Cloud for Scaleway {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(async { Ok(Metadata([(CONF.to_owned(), self.conf().await?.only(&KEPT))].into())) })
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.conf().await?.required("/id").map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async {
            let url = self.0.url(USER_DATA).await?;
            let reply = tokio::time::timeout(USER_DATA_TIME, privileged_get(&url)).await;
            let body = reply.or_problem(FAILED, USER_DATA)?.or_problem(FAILED, USER_DATA)?;
            Ok(body.filter(|body| !body.is_empty()).map(Secret::new))
        })
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async { Ok(vec![token("x-scaleway-instance-server-id", &self.conf().await?.required("/id")?)]) })
    }
}

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let conf = Document::at(metadata, CONF)?;
    let (id, zone) = (conf.word("/id")?, conf.word("/zone")?);
    Ok(Instance {
        provider_id: zone.as_ref().zip(id.as_ref()).map(|(zone, id)| format!("scaleway://instance/{zone}/{id}")),
        id,
        region: zone.as_ref().and_then(|zone| zone.rsplit_once('-')).map(|(region, _)| region.to_owned()),
        zone,
        machine_type: conf.word("/commercial_type")?,
        local_hostname: conf.word("/hostname")?,
        private_ipv4: conf.address("/private_ip")?,
        public_ipv4: conf.address("/public_ip/address")?.filter(|address| address.is_ipv4()),
        ..Instance::default()
    })
}

/// User data is served only to a source port below 1024, which reqwest cannot ask for.
/// With HTTP/1.0 the body is simply all that follows the head.
async fn privileged_get(url: &Url) -> io::Result<Option<Vec<u8>>> {
    let (host, path) = (&url[Position::BeforeHost..Position::AfterPort], url.path());
    let server = url.socket_addrs(|| None)?.into_iter().next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let mut stream = connect_from_low_port(server).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).await?;
    let mut reply = Vec::new();
    if stream.take(USER_DATA_LIMIT).read_to_end(&mut reply).await? as u64 == USER_DATA_LIMIT {
        return Err(io::Error::other(format!("the reply is larger than {USER_DATA_LIMIT} bytes")));
    }
    let head = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let body = reply.split_off(head + 4);
    match String::from_utf8_lossy(&reply).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200) => Ok(Some(body)),
        Some(404) => Ok(None),
        Some(status) => Err(io::Error::other(format!("status {status}"))),
        None => Err(io::Error::other("the reply is not HTTP")),
    }
}

async fn connect_from_low_port(server: SocketAddr) -> io::Result<TcpStream> {
    for port in (512..1024).rev() {
        let (socket, any) = match server {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, Ipv6Addr::UNSPECIFIED.into()),
        };
        match socket.bind(SocketAddr::new(any, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => return bound.and(Ok(socket))?.connect(server).await,
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

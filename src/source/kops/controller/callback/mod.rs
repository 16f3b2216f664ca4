//! The listener by which kops-controller checks that a request came from the machine that it names.
//!
//! The request carries a secret. The controller dials the address that the cloud gives for that machine, and asks
//! whoever listens there to show that they know it.

mod challenges;
mod grpc;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

pub use challenges::Challenges;
pub use grpc::challenge_in;
use nix::sys::socket::{setsockopt, sockopt};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use time::OffsetDateTime;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::{Accept, TlsAcceptor};

use crate::fetch::retry;
use crate::pki;
use crate::problem::{Code, OrProblem, Problem, Result};

const PORT: u16 = 3987;
const FAILED: Code = Code::IdentityUnavailable;
/// Beyond this many, the oldest connection makes room, so that idle ones can never keep the controller out.
const MOST_CONNECTIONS: usize = 128;
const CONNECTION_LIFE: Duration = Duration::from_secs(15);
/// The key is dropped with the listener, so its certificate may as well allow for any likely error of the clock.
const VALID_EACH_WAY: time::Duration = time::Duration::hours(48);

pub struct Callback {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    caller: String,
    challenges: Arc<Challenges>,
    /// Last, so that the port is free before the next exchange has its turn.
    _turn: MutexGuard<'static, ()>,
}

impl Callback {
    pub async fn listen(cluster: &str, roots: Arc<RootCertStore>) -> Result<Self> {
        static PORT_IN_USE: Mutex<()> = Mutex::const_new(());
        let turn = PORT_IN_USE.lock().await;
        let (certificate, tls) = tls(cluster, roots).or_problem(FAILED, "making the callback's certificate")?;
        let listener =
            bind().or_problem(FAILED, format_args!("listening for kops-controller's callback on port {PORT}"))?;
        let endpoint = listener.local_addr().or_problem(FAILED, "the callback's address")?;
        Ok(Self {
            listener,
            acceptor: Arc::new(tls).into(),
            caller: format!("kops-controller.{cluster}"),
            challenges: Arc::new(Challenges::new(endpoint, &certificate)),
            _turn: turn,
        })
    }

    pub fn challenges(&self) -> Arc<Challenges> {
        self.challenges.clone()
    }

    /// The port and every connection are closed when `exchange` ends or is dropped.
    pub async fn serve_during<T>(self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = exchange => outcome,
            never = self.serve() => match never {},
        };
        // The controller gives no reason for a failed callback, so say what was seen from this end.
        outcome.map_err(|problem| match self.challenges.trouble() {
            Some(trouble) if problem.message.contains("callback failed") => {
                Problem::new(problem.code, format!("{problem} (on port {PORT} here: {trouble})"))
            }
            _ => problem,
        })
    }

    async fn serve(&self) -> std::convert::Infallible {
        let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            let Ok((stream, peer)) = self.listener.accept().await else {
                tokio::time::sleep(retry::pause(0)).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            open.retain(|task| !task.is_finished());
            if open.len() >= MOST_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            let call =
                Call { peer: peer.ip().to_canonical(), expected: self.caller.clone(), challenges: self.challenges() };
            open.push_back(tasks.spawn(tokio::time::timeout(CONNECTION_LIFE, call.take(self.acceptor.accept(stream)))));
        }
    }
}

/// One connection to the listener.
struct Call {
    peer: IpAddr,
    expected: String,
    challenges: Arc<Challenges>,
}

impl Call {
    async fn take(self, handshake: Accept<TcpStream>) {
        if let Err(error) = self.serve(handshake).await {
            self.challenges.note(format!("{}: {error:#}", self.peer));
        }
    }

    async fn serve(&self, handshake: Accept<TcpStream>) -> anyhow::Result<()> {
        let stream = handshake.await?;
        let (socket, session) = stream.get_ref();
        socket.set_nodelay(true)?;
        // Every node and user has a certificate from the cluster's CA, so the name must be checked too.
        let name = session.peer_certificates().and_then(|chain| pki::common_name(chain.first()?));
        if name.is_some_and(|name| name == self.expected) {
            return grpc::serve(stream, Some(&self.challenges)).await;
        }
        self.challenges.note(format!("{}: its certificate does not name {}", self.peer, self.expected));
        // However a stranger's connection ends, that remains the thing to tell.
        grpc::serve(stream, None).await.or(Ok(()))
    }
}

/// On IPv4 and IPv6 at once, or on IPv4 alone where the kernel has no IPv6.
fn bind() -> io::Result<TcpListener> {
    let (socket, address) = match TcpSocket::new_v6() {
        Ok(socket) => {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            (socket, (Ipv6Addr::UNSPECIFIED, PORT).into())
        }
        Err(_) => (TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, PORT).into()),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// A self-signed certificate, in PEM, and the settings that serve it to clients of the cluster's CA alone.
fn tls(cluster: &str, roots: Arc<RootCertStore>) -> anyhow::Result<(String, ServerConfig)> {
    let (name, now) = (format!("challenge-server.{cluster}"), OffsetDateTime::now_utc());
    let mut wanted = CertificateParams::new([name.clone()])?;
    wanted.distinguished_name.push(DnType::CommonName, name);
    (wanted.not_before, wanted.not_after) = (now.saturating_sub(VALID_EACH_WAY), now.saturating_add(VALID_EACH_WAY));
    wanted.is_ca = IsCa::ExplicitNoCa;
    wanted.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    wanted.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let certificate = wanted.self_signed(&key)?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::from(key))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((certificate.pem(), config))
}

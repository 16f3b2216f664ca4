//! Asks a local service whether it is well, once.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use tokio::net::UnixStream;

use crate::fetch::http::Http;
use crate::plan::Probe;

pub const LIMIT: Duration = Duration::from_secs(3);
/// containerd's own limit.
const LARGEST_REPLY: usize = 16 << 20;

pub async fn ask(probe: &Probe, http: &Http) -> Result<()> {
    match probe {
        Probe::Http { url } => get(url, http).await.with_context(|| url.to_string()),
        Probe::Grpc { socket, method } => grpc(socket, method).await,
    }
}

async fn get(url: &url::Url, http: &Http) -> Result<()> {
    let sent = http.direct()?.get(url.clone()).timeout(LIMIT).send().await;
    let status = sent.map_err(|error| anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()))?.status();
    ensure!(status == http::StatusCode::OK, "answers {status}");
    Ok(())
}

/// Calls a method with an empty request.
pub async fn grpc(socket: &Path, method: &str) -> Result<()> {
    call(socket, method, None, &[], LIMIT).await.map(drop)
}

/// Sends one encoded message, and gives the one that answers it. containerd's own services need a namespace.
pub async fn call(
    socket: &Path,
    method: &str,
    namespace: Option<&str>,
    message: &[u8],
    limit: Duration,
) -> Result<Vec<u8>> {
    let call = async {
        let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
        // The connection has to be driven for the exchange to move.
        tokio::select! {
            biased;
            result = exchange(client, method, namespace, message) => result,
            _ = connection => bail!("closed the connection"),
        }
    };
    let result = tokio::time::timeout(limit, call).await.context("does not answer").flatten();
    result.with_context(|| socket.display().to_string())
}

async fn exchange(
    client: SendRequest<Bytes>,
    method: &str,
    namespace: Option<&str>,
    message: &[u8],
) -> Result<Vec<u8>> {
    let mut request = http::Request::post(format!("http://localhost{method}"));
    if let Some(namespace) = namespace {
        request = request.header("containerd-namespace", namespace);
    }
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(())?;
    let mut client = client.ready().await?;
    let (response, mut sending) = client.send_request(request, false)?;
    // A message follows a byte that says it is not compressed, and its length.
    let prefix = [&[0][..], &u32::try_from(message.len())?.to_be_bytes()].concat();
    sending.send_data([&prefix, message].concat().into(), true)?;
    let (head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        reply.extend_from_slice(&data);
        ensure!(reply.len() <= LARGEST_REPLY, "{method} gives over {LARGEST_REPLY} bytes");
    }
    // A call that fails at once has its status in the headers.
    let fields = body.trailers().await?.unwrap_or(head.headers);
    let field = |name: &str| fields.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    ensure!(field("grpc-status") == "0", "{method} gives status {}: {}", field("grpc-status"), field("grpc-message"));
    Ok(reply.split_off(prefix.len().min(reply.len())))
}

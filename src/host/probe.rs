//! Asks a local service whether it is well, once.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tokio::net::UnixStream;

use crate::fetch::http::Http;
use crate::plan::Probe;

const LIMIT: Duration = Duration::from_secs(3);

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
    let call = async {
        let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
        // The connection has to be driven for the exchange to move.
        tokio::select! {
            biased;
            result = exchange(client, method) => result,
            _ = connection => bail!("closed the connection"),
        }
    };
    let result = tokio::time::timeout(LIMIT, call).await.context("does not answer").flatten();
    result.with_context(|| socket.display().to_string())
}

async fn exchange(client: h2::client::SendRequest<Bytes>, method: &str) -> Result<()> {
    /// Not compressed, and of length zero.
    const EMPTY_MESSAGE: [u8; 5] = [0; 5];
    let request = http::Request::post(format!("http://localhost{method}"));
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(())?;
    let mut client = client.ready().await?;
    let (response, mut sending) = client.send_request(request, false)?;
    sending.send_data(Bytes::from_static(&EMPTY_MESSAGE), true)?;
    let (head, mut body) = response.await?.into_parts();
    while let Some(data) = body.data().await {
        body.flow_control().release_capacity(data?.len())?;
    }
    // A call that fails at once has its status in the headers.
    let fields = body.trailers().await?.unwrap_or(head.headers);
    let field = |name: &str| fields.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    ensure!(field("grpc-status") == "0", "{method} gives status {}: {}", field("grpc-status"), field("grpc-message"));
    Ok(())
}

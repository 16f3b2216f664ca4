//! Just enough gRPC to serve the callback's one method.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Challenges;

const METHOD: &str = "/kops.bootstrap.v1.CallbackService/Challenge";
/// A real request has some sixty bytes.
const LARGEST_REQUEST: usize = 4096;

#[derive(Message)]
struct ChallengeRequest {
    #[prost(string, tag = "1")]
    challenge_id: String,
    #[prost(bytes = "vec", tag = "2")]
    challenge_random: Vec<u8>,
}

#[derive(Message)]
struct ChallengeResponse {
    #[prost(bytes = "vec", tag = "1")]
    challenge_response: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Status {
    Ok = 0,
    InvalidArgument = 3,
    NotFound = 5,
    Unimplemented = 12,
    Unauthenticated = 16,
}

/// Without `challenges`, the caller is not kops-controller, and every call is refused.
pub async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, challenges: Option<&Challenges>) -> anyhow::Result<()> {
    let mut settings = h2::server::Builder::new();
    let mut connection = settings.max_concurrent_streams(8).max_header_list_size(8192).handshake(stream).await?;
    let mut calls = FuturesUnordered::new();
    loop {
        // Accepting is also what moves the connection's bytes, so it must go on while calls are served.
        tokio::select! {
            accepted = connection.accept() => match accepted.transpose()? {
                Some((request, respond)) => calls.push(call(request, respond, challenges)),
                None => return Ok(()),
            },
            Some(served) = calls.next() => served?,
        }
    }
}

async fn call(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    challenges: Option<&Challenges>,
) -> anyhow::Result<()> {
    let answer = answer(request, challenges).await;
    let head = Response::builder().header("content-type", "application/grpc");
    let message = match answer {
        Ok(response) => response.encode_to_vec(),
        Err(status) => {
            respond.send_response(head.header("grpc-status", status as u16).body(())?, true)?;
            return Ok(());
        }
    };
    let mut body = respond.send_response(head.body(())?, false)?;
    body.send_data([&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat().into(), false)?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", (Status::Ok as u16).into());
    Ok(body.send_trailers(trailers)?)
}

async fn answer(request: Request<RecvStream>, challenges: Option<&Challenges>) -> Result<ChallengeResponse, Status> {
    let (head, body) = request.into_parts();
    let asked = read(body).await;
    let challenges = challenges.ok_or(Status::Unauthenticated)?;
    if head.uri.path() != METHOD {
        return Err(Status::Unimplemented);
    }
    let asked = asked.ok_or(Status::InvalidArgument)?;
    let challenge_response = challenges.answer(&asked.challenge_id, &asked.challenge_random).ok_or(Status::NotFound)?;
    Ok(ChallengeResponse { challenge_response })
}

async fn read(mut body: RecvStream) -> Option<ChallengeRequest> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        bytes.extend(chunk.ok().filter(|chunk| bytes.len() + chunk.len() <= LARGEST_REQUEST)?);
    }
    let (challenge_id, challenge_random) = challenge_in(&bytes)?;
    Some(ChallengeRequest { challenge_id, challenge_random })
}

/// Its ID and its random bytes. A message follows a flag, which is 0 if it is not compressed, and its length.
pub fn challenge_in(bytes: &[u8]) -> Option<(String, Vec<u8>)> {
    let ([0, length @ ..], message) = bytes.split_first_chunk::<5>()? else { return None };
    let whole = u32::try_from(message.len()) == Ok(u32::from_be_bytes(*length));
    ChallengeRequest::decode(message).ok().filter(|_| whole).map(|asked| (asked.challenge_id, asked.challenge_random))
}

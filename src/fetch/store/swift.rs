//! OpenStack Swift.

use std::sync::OnceLock;

use reqwest::Client;
use reqwest::header::HeaderValue;

use super::keystone::{self, Session};
use super::location::{Object, encode_path};
use super::token::Renewing;
use super::{Context, STALE_CREDENTIALS, beneath, by_status, service, unless};
use crate::fetch::http::Http;
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::problem::{Code, OrProblem, Result};

/// kops sets it from the cluster's `insecureSkipVerify`.
const INSECURE: &str = "KOPS_OS_TLS_INSECURE_SKIP_VERIFY";

const SWIFT: Service = service(|reply| match reply.status.as_u16() {
    401 => STALE_CREDENTIALS,
    // The status of Swift's rate limiter.
    498 => Verdict::Later,
    _ => by_status(reply),
});

#[derive(Default)]
pub struct Swift {
    client: OnceLock<Result<Client>>,
    session: Renewing<Session>,
}

impl Swift {
    pub async fn get(&self, context: &Context, object: &Object, tag: Option<&HeaderValue>) -> Result<Option<Reply>> {
        let client = self.client.get_or_init(|| client(context)).clone()?;
        let path = format!("{}/{}", object.bucket, encode_path(&object.key));
        let get = |Session { token, storage }| {
            let request = client.get(beneath(&storage, &path)).header("x-auth-token", token.expose());
            retry::send(&SWIFT, unless(request, tag))
        };
        self.session.call(|| keystone::log_in(context, &client), get).await
    }
}

fn client(context: &Context) -> Result<Client> {
    if !matches!(context.variable(INSECURE).as_deref(), Some("true" | "1")) {
        return context.http.proxied();
    }
    tracing::warn!("{INSECURE} is set, so the certificates of Keystone and Swift are not checked");
    let builder = Http::proxied_builder()?.tls_danger_accept_invalid_certs(true);
    builder.build().or_problem(Code::StoreUnreachable, "set up TLS")
}

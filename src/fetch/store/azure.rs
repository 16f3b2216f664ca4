//! Azure Blob Storage, with a token from Microsoft Entra ID.

use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use url::Url;

use super::location::{Object, encode, encode_path};
use super::token::{self, Bearer, Grant, Renewing};
use super::{Context, STALE_CREDENTIALS, beneath, by_status, endpoint, file, service, unless};
use crate::cloud::Provider;
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::problem::{Code, Problem, Result};

/// The first with which a bad token gets 401 and not 403.
const API_VERSION: &str = "2019-12-12";
const RESOURCE: &str = "https://storage.azure.com/";
const BLOBS: Service = service(judge);

fn judge(reply: &Reply) -> Verdict {
    match (reply.status, reply.header("x-ms-error-code")) {
        (StatusCode::UNAUTHORIZED, _) | (_, Some("AuthenticationFailed")) => STALE_CREDENTIALS,
        (_, Some("ContainerNotFound")) => Verdict::Final(Code::StoreObjectMissing),
        _ => by_status(reply),
    }
}

#[derive(Default)]
pub struct Azure {
    token: Renewing<Bearer>,
}

impl Azure {
    pub async fn get(&self, context: &Context, object: &Object, tag: Option<&HeaderValue>) -> Result<Option<Reply>> {
        let (url, client) = (blob_url(context, object)?, context.http.proxied()?);
        let get = |token: Bearer| {
            let request = client.get(url.clone()).header("x-ms-version", API_VERSION).bearer_auth(token.expose());
            retry::send(&BLOBS, unless(request, tag))
        };
        self.token.call(|| obtain(context), get).await
    }
}

/// Up to kops 1.35.0 a variable names the account. Later releases put it in the URL, and refuse that variable.
fn blob_url(context: &Context, Object { bucket, key, .. }: &Object) -> Result<Url> {
    let (account, path) = match context.variable("AZURE_STORAGE_ACCOUNT") {
        Some(account) => (account, format!("{bucket}/{key}")),
        None => (bucket.clone(), key.clone()),
    };
    if !path.contains('/') || !account.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        let forms =
            "expected azureblob://ACCOUNT/CONTAINER/KEY, or azureblob://CONTAINER/KEY with AZURE_STORAGE_ACCOUNT";
        return Err(Problem::new(Code::ConfigInvalid, forms));
    }
    let account = match context.endpoint("AZURE_STORAGE_SERVICE_ENDPOINT", "https")? {
        Some(endpoint) => endpoint,
        None => endpoint(&format!("{account}.blob.core.windows.net"), "https")?,
    };
    Ok(beneath(&account, &encode_path(&path)))
}

/// In the order of Azure's default credential chain: a secret, a federated token, the instance's identity.
async fn obtain(context: &Context) -> Result<Grant<Bearer>> {
    if let Some(secret) = context.variable("AZURE_CLIENT_SECRET") {
        return application(context, &[("client_secret", &secret)]).await;
    }
    if let Some(path) = context.variable("AZURE_FEDERATED_TOKEN_FILE") {
        let assertion = file::credentials(&path).await?.ok_or_else(|| file::no_credentials(&path))?;
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        return application(context, &[("client_assertion_type", kind), ("client_assertion", assertion.trim())]).await;
    }
    let identity = context.variable("AZURE_CLIENT_ID").map(|id| format!("&client_id={}", encode(&id)));
    let query = format!("api-version=2018-02-01&resource={}{}", encode(RESOURCE), identity.unwrap_or_default());
    token::instance_bearer(
        context.metadata(Provider::Azure, &format!("/metadata/identity/oauth2/token?{query}")).await?,
    )
}

async fn application(context: &Context, proof: &[(&str, &str)]) -> Result<Grant<Bearer>> {
    let (tenant, id) = (context.required("AZURE_TENANT_ID")?, context.required("AZURE_CLIENT_ID")?);
    let authority = context.endpoint("AZURE_AUTHORITY_HOST", "https")?;
    let authority = authority.map_or_else(|| endpoint("login.microsoftonline.com", "https"), Ok)?;
    let url = beneath(&authority, &format!("{}/oauth2/v2.0/token", encode(&tenant)));
    let scope = format!("{RESOURCE}.default");
    let form = [&[("grant_type", "client_credentials"), ("client_id", &id), ("scope", &scope)], proof].concat();
    token::request_bearer(context.http.proxied()?.post(url).form(&form)).await
}

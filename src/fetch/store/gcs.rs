//! Google Cloud Storage, with Google's application default credentials.

use std::time::SystemTime;

use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::location::{Object, encode};
use super::token::{self, Bearer, Grant, Renewing};
use super::{Context, STALE_CREDENTIALS, beneath, by_status, file, service, unless};
use crate::cloud::Provider;
use crate::fetch::retry::{self, Reply, Service};
use crate::problem::{Code, Problem, Result};

const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";
const TOKEN_PATH: &str = "/computeMetadata/v1/instance/service-accounts/default/token";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

const STORAGE: Service = service(|reply| match reply.status {
    StatusCode::UNAUTHORIZED => STALE_CREDENTIALS,
    _ => by_status(reply),
});

#[derive(Default)]
pub struct Gcs {
    token: Renewing<Bearer>,
}

impl Gcs {
    pub async fn get(&self, context: &Context, object: &Object, tag: Option<&HeaderValue>) -> Result<Option<Reply>> {
        let emulator = context.endpoint("STORAGE_EMULATOR_HOST", "http")?;
        // As with Google's clients, an emulator is not shown the instance's real token.
        let anonymous = emulator.is_some()
            && [KEY_FILE, "NODEUPD_METADATA_ENDPOINT"].iter().all(|name| context.variable(name).is_none());
        let endpoint = emulator.map_or_else(|| super::endpoint("storage.googleapis.com", "https"), Ok)?;
        let mut url = beneath(&endpoint, &format!("storage/v1/b/{}/o/{}", object.bucket, encode(&object.key)));
        url.set_query(Some("alt=media"));
        let client = context.http.proxied()?;
        let request = || unless(client.get(url.clone()), tag);
        if anonymous {
            return retry::send(&STORAGE, request()).await;
        }
        let get = |token: Bearer| retry::send(&STORAGE, request().bearer_auth(token.expose()));
        self.token.call(|| obtain(context), get).await
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum KeyFile {
    ServiceAccount { client_email: String, private_key: String, private_key_id: Option<String>, token_uri: Option<Url> },
    AuthorizedUser { client_id: String, client_secret: String, refresh_token: String, token_uri: Option<Url> },
}

async fn obtain(context: &Context) -> Result<Grant<Bearer>> {
    let named = context.variable(KEY_FILE);
    let path = named.clone().unwrap_or_else(|| context.at_home(".config/gcloud/application_default_credentials.json"));
    match file::credentials(&path).await? {
        Some(text) => from_key_file(context, &text).await.map_err(|problem| problem.at(path)),
        None if named.is_some() => Err(file::no_credentials(&path)),
        None => token::instance_bearer(context.metadata(Provider::Gce, TOKEN_PATH).await?),
    }
}

async fn from_key_file(context: &Context, text: &str) -> Result<Grant<Bearer>> {
    let unusable = |cause| Problem::new(Code::CredentialsUnavailable, cause);
    let key = serde_json::from_str(text).map_err(|_| unusable("not a service_account or authorized_user file"))?;
    let (KeyFile::ServiceAccount { token_uri, .. } | KeyFile::AuthorizedUser { token_uri, .. }) = &key;
    let url = token_uri.as_ref().map_or(TOKEN_URL, Url::as_str);
    let request = context.http.proxied()?.post(url);
    let request = match &key {
        KeyFile::ServiceAccount { client_email, private_key, private_key_id, .. } => {
            let assertion = assertion(client_email, private_key, private_key_id.as_deref(), url);
            let assertion = assertion.ok_or_else(|| unusable("private_key is not an RSA key in PEM"))?;
            request.form(&[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)])
        }
        KeyFile::AuthorizedUser { client_id, client_secret, refresh_token, .. } => request.form(&[
            ("grant_type", "refresh_token"),
            ("client_id", client_id),
            ("client_secret", client_secret),
            ("refresh_token", refresh_token),
        ]),
    };
    token::request_bearer(request).await
}

/// The signed JWT that a service account trades for a token.
fn assertion(account: &str, key: &str, key_id: Option<&str>, audience: &str) -> Option<String> {
    let der = pem::parse(key).ok()?.into_contents();
    let key = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der)).ok()?;
    // A little in the past, since Google refuses one from the future.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(10);
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": key_id.unwrap_or_default()});
    let claims = json!({"iss": account, "scope": SCOPE, "aud": audience, "iat": now, "exp": now + 3600});
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

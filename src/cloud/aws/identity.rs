//! An instance proves who it is by signing an STS `GetCallerIdentity` request, which kops-controller then sends.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request};
use serde_json::json;
use url::{Position, Url};

use super::query::FORM;
use super::sigv4::Signer;
use crate::cloud::{Tokens, token};
use crate::digest::Digest;
use crate::problem::{Code, OrProblem, Result};

const ACTION: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const PRESIGNED_LIFE: Duration = Duration::from_secs(900);

/// Every release accepts the first format. The second, known since 1.30, is the one that kops means to keep.
pub(super) fn tokens(signer: &Signer, sts: &Url, body: &[u8]) -> Result<Tokens> {
    let digest = BASE64_STANDARD_NO_PAD.encode(Digest::of(body).as_bytes());
    let digest = HeaderValue::try_from(digest).or_problem(Code::IdentityUnavailable, "the request's hash")?;
    let request = |method, url| {
        let mut request = Request::new(method, url);
        request.headers_mut().insert("x-kops-request-sha", digest.clone());
        request
    };
    // The controller takes nothing from its STS endpoint but the host.
    let root = format!("{}://{}/", sts.scheme(), &sts[Position::BeforeHost..Position::AfterPort]);
    let mut url = Url::parse(&root).or_problem(Code::IdentityUnavailable, "the STS endpoint")?;

    let mut first = request(Method::POST, url.clone());
    first.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(FORM));
    // kops 1.29 refuses a token that does not state the length.
    first.headers_mut().insert(CONTENT_LENGTH, ACTION.len().into());
    *first.body_mut() = Some(ACTION.into());
    signer.sign(&mut first)?;

    url.set_query(Some(ACTION));
    let mut second = request(Method::GET, url);
    signer.presign(&mut second, PRESIGNED_LIFE)?;

    let first = json!(go_headers(&first));
    let second = json!({ "url": second.url(), "method": "GET", "headers": go_headers(&second) });
    let encode = |scheme, payload: serde_json::Value| token(scheme, &BASE64_STANDARD.encode(payload.to_string()));
    Ok(vec![encode("x-aws-sts", first), encode("x-aws-sts-v2", second)])
}

/// Go finds a header only under its own capitalisation.
fn go_headers(request: &Request) -> BTreeMap<String, [&str; 1]> {
    let capitalised = |word: &str| {
        let mut letters = word.chars();
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect::<String>()
    };
    let name = |name: &str| name.split('-').map(capitalised).collect::<Vec<_>>().join("-");
    request.headers().iter().filter_map(|(key, value)| Some((name(key.as_str()), [value.to_str().ok()?]))).collect()
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;

    use super::*;

    /// The signature is the one that kops 1.36.2's nodeup made from the same made-up credentials, time and body.
    #[test]
    fn the_first_format_is_signed_as_nodeup_signs_it() {
        let credentials =
            Credentials::new("TEST03F68B826D5F0E9D5", "test/secret+key", Some("test/token+=".into()), None, "test");
        let time = httpdate::parse_http_date("Fri, 25 Dec 2026 08:22:55 GMT").unwrap();
        let signer = Signer { credentials: &credentials, service: "sts", region: "us-test-1", time };
        let body = br#"{"apiVersion":"bootstrap.kops.k8s.io/v1alpha1","certs":null,"keypairIDs":null,"includeNodeConfig":true}"#;
        let tokens = tokens(&signer, &"http://10.77.0.1:54935/ignored".parse().unwrap(), body).unwrap();

        let payload = BASE64_STANDARD.decode(tokens[0].expose().strip_prefix("x-aws-sts ").unwrap()).unwrap();
        let headers: BTreeMap<String, [String; 1]> = serde_json::from_slice(&payload).unwrap();
        let names = "Authorization Content-Length Content-Type X-Amz-Date X-Amz-Security-Token X-Kops-Request-Sha";
        assert!(headers.keys().eq(names.split(' ')));
        assert_eq!(headers["Content-Length"], ["43"]);
        let signature = ", Signature=7c2901d0893b6981084aa91c3d217f8b51a1bea49cbee2d673e9db599284bac4";
        assert!(headers["Authorization"][0].ends_with(signature), "{headers:?}");
    }
}

//! The bearer token of an EKS cluster: a signed STS `GetCallerIdentity` URL, which the API server has fetched.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::header::HeaderValue;
use reqwest::{Method, Request};
use url::Url;

use super::sigv4::Signer;
use super::{Aws, endpoint};
use crate::problem::{Code, OrProblem, Result};
use crate::secret::Secret;

/// Signed along with the URL, so that one cluster cannot use the token at another.
const CLUSTER_HEADER: &str = "x-k8s-aws-id";
/// STS ignores this, and accepts the URL for 15 minutes. Older authenticators refuse a higher value.
const STATED_LIFE: Duration = Duration::from_secs(60);
/// A minute is left for clocks that differ.
const LIFE: Duration = Duration::from_mins(14);

pub struct EksToken {
    pub token: Secret<String>,
    pub expires: SystemTime,
}

impl Aws {
    /// Sends nothing to STS. `cluster` is the cluster's name, or on Outposts its ID.
    pub async fn eks_token(&self, cluster: &str, region: &str) -> Result<EksToken> {
        let sts = endpoint("sts", region)?;
        let credentials = self.credentials().await?;
        sign(&Signer { credentials: &credentials, service: "sts", region, time: SystemTime::now() }, sts, cluster)
    }
}

fn sign(signer: &Signer, mut sts: Url, cluster: &str) -> Result<EksToken> {
    sts.set_query(Some("Action=GetCallerIdentity&Version=2011-06-15"));
    let mut request = Request::new(Method::GET, sts);
    let cluster = HeaderValue::from_str(cluster).or_problem(Code::ConfigInvalid, "the cluster's name")?;
    request.headers_mut().insert(CLUSTER_HEADER, cluster);
    signer.presign(&mut request, STATED_LIFE)?;
    let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(request.url().as_str()));
    // The signature dies with the credentials that made it.
    let expires = signer.credentials.expiry().into_iter().fold(signer.time + LIFE, SystemTime::min);
    Ok(EksToken { token: Secret::new(token), expires })
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;

    use super::*;

    fn token(expiry: Option<SystemTime>, time: SystemTime) -> EksToken {
        let credentials = Credentials::new("TESTKEY", "test/secret+key", Some("test/token+=".into()), expiry, "test");
        let signer = Signer { credentials: &credentials, service: "sts", region: "eu-west-1", time };
        sign(&signer, "https://sts.invalid/".parse().unwrap(), "my-cluster").unwrap()
    }

    /// The signature is the one that botocore makes from the same made-up credentials, time and cluster.
    #[test]
    fn it_is_signed_as_the_aws_cli_signs_it() {
        let made = token(None, httpdate::parse_http_date("Fri, 25 Dec 2026 08:22:55 GMT").unwrap());
        let url = BASE64_URL_SAFE_NO_PAD.decode(made.token.expose().strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
        let url = String::from_utf8(url).unwrap();
        assert!(url.contains("&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id&"), "{url}");
        assert!(
            url.contains("&X-Amz-Signature=de2355d3f479c41047cb3fcc56713cb701f0b1c73ae85c3274d6ecff7b59ca41"),
            "{url}"
        );
    }

    #[test]
    fn it_does_not_outlive_the_credentials() {
        let now = SystemTime::now();
        assert_eq!(token(Some(now + LIFE * 2), now).expires, now + LIFE);
        assert_eq!(token(Some(now + LIFE / 2), now).expires, now + LIFE / 2);
    }
}

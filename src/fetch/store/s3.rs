//! Amazon S3, and the stores that speak its protocol.

use std::collections::BTreeMap;
use std::sync::Mutex;

use aws_credential_types::Credentials;
use reqwest::header::HeaderValue;
use reqwest::{Method, Request, RequestBuilder, StatusCode};
use url::Url;

use super::location::{Object, Protocol, encode_path};
use super::{Context, STALE_CREDENTIALS, beneath, by_status, service, token, unless};
use crate::cloud::aws;
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::guarded::Guarded;
use crate::problem::{Code, Problem, Result};

const DEFAULT_REGION: &str = "us-east-1";
const LIKE_S3: Service = service(judge);
const AMAZON: Service = service(|reply| if is_elsewhere(reply) { Verdict::Done } else { judge(reply) });
/// S3 names the bucket's region in its reply to a HEAD even when it refuses it.
const ANY_REPLY: Service = service(|reply| if judge(reply) == Verdict::Later { Verdict::Later } else { Verdict::Done });

fn judge(reply: &Reply) -> Verdict {
    if reply.status.is_success() {
        return Verdict::Done;
    }
    match reply.error_code().as_deref() {
        Some("RequestTimeout" | "SlowDown" | "Throttling" | "ThrottlingException" | "OperationAborted") => {
            Verdict::Later
        }
        Some("ExpiredToken" | "InvalidToken" | "TokenRefreshRequired" | "InvalidAccessKeyId") => STALE_CREDENTIALS,
        Some("RequestTimeTooSkewed") => Verdict::Final(Code::ClockSkew),
        // Taken as absent, a misspelt bucket would look like a cluster without secrets.
        Some("NoSuchBucket") => Verdict::Final(Code::StoreObjectMissing),
        _ => by_status(reply),
    }
}

fn is_elsewhere(reply: &Reply) -> bool {
    let wrong_region =
        |code: String| matches!(code.as_str(), "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException");
    matches!(reply.status.as_u16(), 301 | 307)
        || (reply.status == StatusCode::BAD_REQUEST && reply.error_code().is_some_and(wrong_region))
}

/// It goes into a host name.
fn named_region(reply: &Reply) -> Option<String> {
    let region = reply.header("x-amz-bucket-region").map(str::to_owned).or_else(|| reply.field("Region", &[]))?;
    (!region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')).then_some(region)
}

#[derive(Default)]
pub struct S3 {
    regions: Mutex<BTreeMap<String, String>>,
}

impl S3 {
    pub async fn get(&self, context: &Context, object: &Object, tag: Option<&HeaderValue>) -> Result<Option<Reply>> {
        match context.endpoint("S3_ENDPOINT", "https")? {
            Some(endpoint) => look_alike(context, &endpoint, object, tag).await.map_err(token::refused_again),
            None if object.protocol == Protocol::LikeS3 => {
                Err(Problem::new(Code::ConfigInvalid, "this kind of store needs S3_ENDPOINT, which is not set"))
            }
            None => match self.amazon(context, &context.aws.credentials().await?, object, tag).await {
                Err(problem) if problem.code == Code::CredentialsUnavailable => {
                    context.aws.forget_credentials().await;
                    let renewed = context.aws.credentials().await?;
                    self.amazon(context, &renewed, object, tag).await.map_err(token::refused_again)
                }
                result => result,
            },
        }
    }

    /// A bucket is nearly always in the node's region, so the object is asked for there at once.
    /// Finding the region first would cost every boot a round trip.
    async fn amazon(
        &self,
        context: &Context,
        credentials: &Credentials,
        object: &Object,
        tag: Option<&HeaderValue>,
    ) -> Result<Option<Reply>> {
        let Object { bucket, key, .. } = object;
        let request = |method, region: &str, key: &str| {
            signed(context, method, beneath(&bucket_url(bucket, region)?, &encode_path(key)), credentials, region)
        };
        let region = self.likely_region(context, bucket).await;
        let redirect = match retry::send(&AMAZON, unless(request(Method::GET, &region, key)?, tag)).await? {
            Some(reply) if is_elsewhere(&reply) => reply,
            answer => {
                self.regions.held().insert(bucket.clone(), region);
                return Ok(answer);
            }
        };
        let named = match named_region(&redirect) {
            None => named_region(&retry::require(&ANY_REPLY, request(Method::HEAD, &region, "")?).await?),
            named => named,
        };
        let region = named.ok_or_else(|| {
            Problem::new(Code::StoreUnreachable, format!("cannot find the bucket's region: {}", redirect.describe()))
        })?;
        self.regions.held().insert(bucket.clone(), region.clone());
        retry::send(&LIKE_S3, unless(request(Method::GET, &region, key)?, tag)).await
    }

    async fn likely_region(&self, context: &Context, bucket: &str) -> String {
        let known = self.regions.held().get(bucket).cloned();
        match known {
            Some(region) => region,
            None => context.aws.region().await.unwrap_or_else(|_| DEFAULT_REGION.to_owned()),
        }
    }
}

async fn look_alike(
    context: &Context,
    endpoint: &Url,
    object: &Object,
    tag: Option<&HeaderValue>,
) -> Result<Option<Reply>> {
    let (id, secret) = (context.required("S3_ACCESS_KEY_ID")?, context.required("S3_SECRET_ACCESS_KEY")?);
    let credentials = Credentials::new(id, secret, None, None, "S3_ACCESS_KEY_ID");
    let region = context.variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.to_owned());
    let url = beneath(endpoint, &format!("{}/{}", object.bucket, encode_path(&object.key)));
    retry::send(&LIKE_S3, unless(signed(context, Method::GET, url, &credentials, &region)?, tag)).await
}

fn bucket_url(bucket: &str, region: &str) -> Result<Url> {
    match aws::endpoint_override("s3")? {
        Some(endpoint) => Ok(beneath(&endpoint, bucket)),
        None => amazon_url(bucket, region),
    }
}

/// Dual-stack, for nodes that have only IPv6. A bucket with a dot would not match the wildcard certificate.
fn amazon_url(bucket: &str, region: &str) -> Result<Url> {
    let host = format!("s3.dualstack.{region}.{}", aws::dns_suffix(region));
    let label = bucket.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    super::endpoint(&if label { format!("{bucket}.{host}") } else { format!("{host}/{bucket}") }, "https")
}

fn signed(
    context: &Context,
    method: Method,
    url: Url,
    credentials: &Credentials,
    region: &str,
) -> Result<RequestBuilder> {
    let mut request = Request::new(method, url);
    aws::sign(&mut request, credentials, "s3", region)?;
    Ok(RequestBuilder::from_parts(context.http.proxied()?, request))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_in_the_host_name_only_if_the_certificate_covers_it() {
        let url = |bucket, region| beneath(&amazon_url(bucket, region).unwrap(), "a/b").to_string();
        assert_eq!(url("state", "eu-west-1"), "https://state.s3.dualstack.eu-west-1.amazonaws.com/a/b");
        assert_eq!(url("k8s.state", "cn-north-1"), "https://s3.dualstack.cn-north-1.amazonaws.com.cn/k8s.state/a/b");
    }
}

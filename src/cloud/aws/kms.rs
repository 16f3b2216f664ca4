//! Random bytes from KMS.

use aws_sdk_kms::config::retry::RetryConfig;
use aws_sdk_kms::config::{BehaviorVersion, IdentityCache, Region, StalledStreamProtectionConfig};
use aws_sdk_kms::{Client, Config};

use super::{Aws, endpoint, query, sdk};
use crate::problem::{Code, OrProblem, Problem, Result};

const FAILED: Code = Code::KmsUnavailable;

impl Aws {
    /// KMS gives at most 1024 bytes.
    pub async fn random(&self, length: usize) -> Result<Vec<u8>> {
        self.generate_random(length).await.map_err(|problem| {
            let code = if problem.code == Code::CloudApiFailed { FAILED } else { problem.code };
            Problem { code, ..problem }.at("kms:GenerateRandom")
        })
    }

    async fn generate_random(&self, length: usize) -> Result<Vec<u8>> {
        let (region, credentials) = tokio::try_join!(self.instance_region(), self.credentials())?;
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(endpoint("kms", &region)?.as_str().trim_end_matches('/'))
            .region(Region::new(region))
            .credentials_provider(credentials)
            .identity_cache(IdentityCache::no_cache())
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .http_client(sdk::client(&self.http, query::SERVICE));
        let request = Client::from_conf(config.build()).generate_random();
        let request = request.number_of_bytes(i32::try_from(length).or_problem(FAILED, "length")?);
        let reply = request.send().await.map_err(|error| sdk::problem(FAILED, &error))?;
        let bytes = reply.plaintext.map(|blob| blob.into_inner()).filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| Problem::new(FAILED, format!("the reply does not hold {length} bytes")))
    }
}

//! The AWS credential chain, kept fresh for a process that runs for years.

use std::time::{Duration, Instant, SystemTime};

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_types::retry::RetryConfig;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{Aws, configured_region, sdk};
use crate::cloud::instance::Document;
use crate::fetch::retry::{self, Reply, Verdict};
use crate::problem::{Code, Problem, Result};

const FAILED: Code = Code::CredentialsUnavailable;
const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
/// EC2 offers new credentials at least this long before the old ones run out.
const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// An instance's role can be replaced, and a file of keys rewritten, with no expiry to tell of it.
const REREAD_AFTER: Duration = Duration::from_secs(900);

pub(super) struct Held {
    credentials: Credentials,
    since: Instant,
}

impl Held {
    fn lasts(&self, margin: Duration) -> bool {
        self.credentials.expiry().is_none_or(|expiry| SystemTime::now() + margin < expiry)
    }
}

impl Aws {
    /// From the environment, the shared files, a web identity, a container's endpoint, or else the instance's role.
    pub async fn credentials(&self) -> Result<Credentials> {
        let mut held = self.credentials.lock().await;
        if let Some(fresh) =
            held.as_ref().filter(|held| held.since.elapsed() < REREAD_AFTER && held.lasts(RENEW_BEFORE))
        {
            return Ok(fresh.credentials.clone());
        }
        match self.find_credentials().await {
            Ok(credentials) => Ok(held.insert(Held { credentials, since: Instant::now() }).credentials.clone()),
            Err(problem) => {
                let old = held.as_ref().filter(|held| held.lasts(Duration::ZERO));
                old.map(|held| held.credentials.clone()).ok_or(problem)
            }
        }
    }

    /// For after a service has refused them.
    pub async fn forget_credentials(&self) {
        *self.credentials.lock().await = None;
    }

    async fn find_credentials(&self) -> Result<Credentials> {
        match self.configured_chain().provide_credentials().await {
            Ok(credentials) => Ok(credentials),
            Err(CredentialsError::CredentialsNotLoaded(_)) => {
                self.role_credentials().await.map_err(|problem| Problem::new(FAILED, problem.message))
            }
            Err(error) => Err(sdk::problem(FAILED, &error)),
        }
        .map_err(|problem| problem.at("AWS credentials"))
    }

    /// The SDK's chain but for its last link, which would open a second metadata session with a retry policy of its own.
    fn configured_chain(&self) -> CredentialsProviderChain {
        let region = configured_region().or_else(|| self.region.get().cloned());
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(region.unwrap_or_else(|| "us-east-1".to_owned()))))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_retry_config(RetryConfig::disabled())
            .with_http_client(sdk::client(&self.http, retry::Service::new(FAILED, judge)));
        let mut chain =
            CredentialsProviderChain::first_try("environment", EnvironmentVariableCredentialsProvider::new())
                .or_else("profile", ProfileFileCredentialsProvider::builder().configure(&config).build());
        // Its client for STS takes longer to build than all the rest of the chain takes to run.
        if std::env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            chain = chain
                .or_else("web identity", WebIdentityTokenCredentialsProvider::builder().configure(&config).build());
        }
        chain.or_else("container", EcsCredentialsProvider::builder().configure(&config).build())
    }

    /// A role's credentials may appear some seconds after the instance has started.
    async fn role_credentials(&self) -> Result<Credentials> {
        let imds = self.imds()?;
        let roles = imds.required(ROLES).await.map_err(|problem| problem.at("the instance's role"))?;
        let path = format!("{ROLES}{}", roles.split_whitespace().next().unwrap_or_default());
        let reply = Document::parse(&path, &imds.required(&path).await?)?;
        if let Some(code) = reply.word("/Code")?.filter(|code| code != "Success") {
            return Err(Problem::new(FAILED, code).at(path));
        }
        let text = |pointer| Ok(reply.text(pointer)?.filter(|text| !text.is_empty()).map(str::to_owned));
        let required =
            |pointer| text(pointer)?.ok_or_else(|| Problem::new(FAILED, format!("{path}#{pointer} is absent")));
        let expiry = text("/Expiration")?.and_then(|time| OffsetDateTime::parse(&time, &Rfc3339).ok());
        let (id, secret) = (required("/AccessKeyId")?, required("/SecretAccessKey")?);
        Ok(Credentials::new(id, secret, text("/Token")?, expiry.map(Into::into), "instance role"))
    }
}

/// The SDK's providers read refusals themselves.
fn judge(reply: &Reply) -> Verdict {
    if super::query::judge(reply) == Verdict::Later { Verdict::Later } else { Verdict::Done }
}

//! Amazon Web Services.

mod credentials;
mod ec2;
pub mod eks;
pub mod eks_token;
mod endpoint;
mod facts;
mod identity;
pub mod instances;
mod kms;
mod lifecycle;
mod query;
mod sdk;
mod sigv4;

use std::time::SystemTime;

pub use endpoint::{dns_suffix, endpoint, endpoint_override, parse_region};
pub(super) use facts::instance;
pub use facts::is_evident;
pub use lifecycle::{Completion, LIFECYCLE_PATH, LifecycleState};
pub use sigv4::sign;
use tokio::sync::{Mutex, OnceCell};

use super::instance::Document;
use super::metadata::{Dialect, FAILED, Service, Session};
use super::{Answer, Cloud, Provider, Tokens, UserData};
use crate::facts::Metadata;
use crate::fetch::http::Http;
use crate::fetch::variable;
use crate::problem::{Problem, Result};

const DISABLED: &str = "AWS_EC2_METADATA_DISABLED";

/// IMDSv2.
pub(super) const DIALECT: Dialect = Dialect {
    variable: "AWS_EC2_METADATA_SERVICE_ENDPOINT",
    addresses: || match variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE") {
        Some(mode) if mode.eq_ignore_ascii_case("ipv6") => &["http://[fd00:ec2::254]"],
        _ => (Dialect::PLAIN.addresses)(),
    },
    session: Some(Session {
        path: "/latest/api/token",
        lifetime_header: "x-aws-ec2-metadata-token-ttl-seconds",
        token_header: "x-aws-ec2-metadata-token",
    }),
    ..Dialect::PLAIN
};

/// Shared by all that talks to AWS, so that there is one metadata session and one set of credentials.
pub struct Aws {
    http: Http,
    imds: Service,
    region: OnceCell<String>,
    /// The instance's metadata, as first read.
    known: Mutex<Option<Metadata>>,
    credentials: Mutex<Option<credentials::Held>>,
}

impl Aws {
    pub fn new(http: Http) -> Self {
        let imds = Service::new(Provider::Aws, &http);
        Self { http, imds, region: OnceCell::new(), known: Mutex::default(), credentials: Mutex::default() }
    }

    /// For calls about other instances than this one. With no region, they go to this instance's.
    pub fn in_region(http: Http, region: Option<String>) -> Self {
        Self { region: OnceCell::new_with(region), ..Self::new(http) }
    }

    /// The region that the environment names, or else the instance's.
    pub async fn region(&self) -> Result<String> {
        match configured_region() {
            Some(region) => Ok(region),
            None => self.instance_region().await,
        }
    }

    /// `path` starts with `/latest/`.
    pub async fn metadata(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.imds()?.get(path).await
    }

    /// Calls about this instance go to its own region, whatever the environment says.
    async fn instance_region(&self) -> Result<String> {
        let ask = || async {
            Document::parse(facts::DOCUMENT, &self.imds()?.required(facts::DOCUMENT).await?)?.required("/region")
        };
        self.region.get_or_try_init(ask).await.cloned()
    }

    fn imds(&self) -> Result<&Service> {
        if is_metadata_disabled() { Err(Problem::new(FAILED, format!("{DISABLED} is true"))) } else { Ok(&self.imds) }
    }
}

impl Cloud for Aws {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(self.facts())
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.imds()?.word(facts::ID).await.map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async { self.imds()?.user_data("/latest/user-data").await })
    }

    fn tokens<'a>(&'a self, body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async move {
            let (region, credentials) = tokio::try_join!(self.instance_region(), self.credentials())?;
            let signer =
                sigv4::Signer { credentials: &credentials, service: "sts", region: &region, time: SystemTime::now() };
            identity::tokens(&signer, &endpoint("sts", &region)?, body)
        })
    }
}

pub fn configured_region() -> Option<String> {
    variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"))
}

pub fn is_metadata_disabled() -> bool {
    is_set(DISABLED)
}

fn is_set(switch: &str) -> bool {
    variable(switch).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

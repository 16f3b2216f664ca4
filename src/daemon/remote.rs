//! What the engine asks of services outside the machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::cloud::Cloud;
use crate::cloud::aws::Aws;
use crate::engine::Remote;
use crate::pki::{Credential, SigningRequest};
use crate::plan::Call;
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::BootConfig;
use crate::source::kops::{boot, controller};

pub struct Services<'a> {
    pub kops: Option<&'a BootConfig>,
    pub cloud: Arc<dyn Cloud>,
    pub aws: &'a Aws,
}

impl Remote for Services<'_> {
    fn sign(&self, requests: Vec<SigningRequest>) -> BoxFuture<'_, Result<BTreeMap<String, String>>> {
        Box::pin(async move {
            let Some(issuer) = requests.first().map(|request| &request.issuer) else { return Ok(BTreeMap::new()) };
            let config = self.kops.ok_or_else(|| Problem::new(Code::CertificateFailed, "no server can sign it"))?;
            // Whichever server gave the config can sign too, and needs no DNS record or hosts entry.
            let mut servers = boot::servers(config).unwrap_or_default();
            if !servers.contains(&issuer.server) {
                servers.push(issuer.server.clone());
            }
            let client = boot::controller_client(config, self.cloud.clone(), Some(&issuer.server_trust));
            client.sign(&servers, &requests).await
        })
    }

    fn call<'a>(&'a self, call: &'a Call, credential: Option<Credential>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match (call, credential) {
                (Call::Ipv6Prefix, _) => self.aws.assign_ipv6_prefix().await,
                (Call::Discovery(registration), Some(credential)) => {
                    controller::register(registration, &credential).await
                }
                (Call::Discovery(_), None) => {
                    Err(Problem::new(Code::CertificateFailed, "there is no client certificate"))
                }
            }
        })
    }
}

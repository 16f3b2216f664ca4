//! `nodeupd eks-token`.

use std::process::ExitCode;

use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::process;
use crate::cloud::aws::Aws;
use crate::fetch::http::Http;
use crate::problem::{Code, OrProblem, Result};

const DEFAULT_API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's name, or on Outposts its ID
    #[arg(long, alias = "cluster-name", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: String,
    /// The cluster's region [default: the instance's]
    #[arg(long)]
    region: Option<String>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    process::adopt_unit_environment();
    let made = process::block_on(async {
        let aws = Aws::new(Http::new());
        let region = match &arguments.region {
            Some(region) => region.clone(),
            None => aws.region().await?,
        };
        aws.eks_token(&arguments.cluster, &region).await
    })?;
    let expires = OffsetDateTime::from(made.expires).truncate_to_second().format(&Rfc3339);
    let expires = expires.or_problem(Code::ClockSkew, "the token's expiry")?;
    super::print_json(&json!({
        "apiVersion": asked_api_version().as_deref().unwrap_or(DEFAULT_API_VERSION),
        "kind": "ExecCredential",
        "spec": {},
        "status": { "expirationTimestamp": expires, "token": made.token.expose() },
    }))?;
    Ok(ExitCode::SUCCESS)
}

/// The caller refuses an answer in another version than its kubeconfig names.
fn asked_api_version() -> Option<String> {
    let request: Value = serde_json::from_str(&std::env::var("KUBERNETES_EXEC_INFO").ok()?).ok()?;
    Some(request.get("apiVersion")?.as_str()?.to_owned())
}

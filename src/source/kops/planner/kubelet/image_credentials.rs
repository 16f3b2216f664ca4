//! The program that logs kubelet in to the cloud's own image registries.

use serde_json::{Value, json};

use super::program_folder;
use crate::cloud::Provider;
use crate::node::kubelet::credential_provider_config;
use crate::node::version::Version;
use crate::node::{KUBELET, yaml};
use crate::plan::{Builder, File, Format};
use crate::problem::Result;
use crate::source::kops::planner::Context;

const CONFIG: &str = "/var/lib/kubelet/credential-provider.conf";
const ECR: &str = "ecr-credential-provider";
const GCP: &str = "gcp-credential-provider";

/// Gives the flags that kubelet needs for it.
pub fn plan(cx: &Context, plan: &mut Builder) -> Result<Vec<String>> {
    // Older kubelets have these logins built in.
    let (name, asset, provider) = match cx.provider {
        Provider::Aws if cx.kubernetes >= Version(1, 27) => (ECR, format!("{ECR}-linux-{}", cx.facts.arch), ecr(cx)?),
        Provider::Gce if cx.kubernetes >= Version(1, 29) => (GCP, cx.release.gcp_provider_asset().to_owned(), gcp()),
        _ => return Ok(Vec::new()),
    };
    let folder = program_folder(cx);
    let program = cx.assets.program(plan, &asset, &format!("{folder}/{name}"))?;
    plan.add(program);
    let config = credential_provider_config(provider);
    plan.add(File::new(CONFIG, Format::Yaml, yaml::to_string(&config)?)).restarts(KUBELET);
    Ok(vec![
        format!("--image-credential-provider-config={CONFIG}"),
        format!("--image-credential-provider-bin-dir={folder}"),
    ])
}

fn ecr(cx: &Context) -> Result<Value> {
    let mut images = vec![
        "*.dkr.ecr.*.amazonaws.com",
        "*.dkr.ecr.*.amazonaws.com.cn",
        "*.dkr.ecr-fips.*.amazonaws.com",
        "*.dkr.ecr.us-iso-east-1.c2s.ic.gov",
    ];
    let args = ["get-credentials"];
    if !cx.release.tailors_ecr_provider() {
        images.push("*.dkr.ecr.us-isob-east-1.sc2s.sgov.gov");
        return Ok(json!({"name": ECR, "args": args, "matchImages": images, "defaultCacheDuration": "12h"}));
    }
    let containerd = &cx.config.containerd_config;
    if containerd.use_ecr_credentials_for_mirrors {
        images.extend(containerd.registry_mirrors.keys().map(String::as_str));
    }
    Ok(json!({
        "name": ECR,
        "args": args,
        "env": [{"name": "AWS_REGION", "value": cx.required(&cx.instance.region, "region")?}],
        "matchImages": images,
        "defaultCacheDuration": "12h0m0s",
    }))
}

fn gcp() -> Value {
    json!({
        "name": GCP,
        "args": ["get-credentials", "--v=3"],
        "matchImages": ["gcr.io", "*.gcr.io", "container.cloud.google.com", "*.pkg.dev"],
        "defaultCacheDuration": "1m",
    })
}

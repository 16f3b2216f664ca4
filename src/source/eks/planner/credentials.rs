//! How kubelet proves who it is, to the cluster and to ECR.

use std::path::Path;

use serde_json::json;

use super::kubelet::Flags;
use super::{Context, OWN_PROGRAM, json_file, required};
use crate::input;
use crate::node::command::after_change;
use crate::node::kubelet::{BOOTSTRAP_KUBECONFIG, KUBECONFIG, credential_provider_config};
use crate::node::programs::ECR_CREDENTIAL_PROVIDER;
use crate::node::version::Version;
use crate::node::{KUBELET, yaml};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};

pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const PROVIDER_VARIABLE: &str = "ECR_CREDENTIAL_PROVIDER_BIN_PATH";
const PROVIDER_CONFIG: &str = "/etc/eks/image-credential-provider/config.json";

const ECR_HOSTS: [&str; 12] = [
    "*.dkr.ecr.*.amazonaws.com",
    "*.dkr-ecr.*.on.aws",
    "*.dkr.ecr.*.amazonaws.com.cn",
    "*.dkr-ecr.*.on.amazonwebservices.com.cn",
    "*.dkr.ecr-fips.*.amazonaws.com",
    "*.dkr-ecr-fips.*.on.aws",
    "*.dkr.ecr.*.c2s.ic.gov",
    "*.dkr.ecr.*.sc2s.sgov.gov",
    "*.dkr.ecr.*.cloud.adc-e.uk",
    "*.dkr.ecr.*.csp.hci.ic.gov",
    "*.dkr.ecr.*.amazonaws.eu",
    "public.ecr.aws",
];

pub fn cluster(cx: &Context, plan: &mut Builder, flags: &mut Flags) -> Result<()> {
    let cluster = &cx.spec.cluster;
    let ca = input::base64(cluster.certificate_authority.as_bytes()).unwrap_or_default();
    let ca = plan.add(File::new(CA, Format::Pem, ca)).restarts(KUBELET).id();
    // kubelet would go on using what another cluster issued. These are links, so the certificates themselves stay.
    let forget = [
        "rm",
        "-f",
        "/var/lib/kubelet/pki/kubelet-server-current.pem",
        "/var/lib/kubelet/pki/kubelet-client-current.pem",
    ];
    plan.add(after_change("forget-old-certificates", ca, &[&forget])).only_before(KUBELET).extra();

    flags.insert("kubeconfig", KUBECONFIG.to_owned());
    // On an Outpost the token only gets kubelet a certificate, which works while STS is out of reach.
    let (path, name) = if cluster.is_outpost() {
        flags.insert("bootstrap-kubeconfig", BOOTSTRAP_KUBECONFIG.to_owned());
        (BOOTSTRAP_KUBECONFIG, &cluster.id)
    } else {
        (KUBECONFIG, &cluster.name)
    };
    let region = required(cx.instance.region.as_ref(), "the region")?;
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": OWN_PROGRAM,
        "args": ["eks-token", "--cluster", name, "--region", region],
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "kubernetes", "cluster": {"server": cluster.api_server_endpoint, "certificate-authority": CA}}],
        "users": [{"name": "kubelet", "user": {"exec": exec}}],
        "contexts": [{"name": "kubelet", "context": {"cluster": "kubernetes", "user": "kubelet"}}],
        "current-context": "kubelet",
    });
    plan.add(File::new(path, Format::Yaml, yaml::to_string(&kubeconfig)?)).restarts(KUBELET);
    Ok(())
}

pub fn registry(cx: &Context, plan: &mut Builder, flags: &mut Flags) -> Result<()> {
    let chosen = cx.spec.default_environment().and_then(|all| all.get(PROVIDER_VARIABLE)).map(String::as_str);
    let program = Path::new(chosen.or_else(|| cx.facts.env(PROVIDER_VARIABLE)).unwrap_or(ECR_CREDENTIAL_PROVIDER));
    let is_planned = cx.programs.ecr_credential_provider.is_some() && program == Path::new(ECR_CREDENTIAL_PROVIDER);
    let found = program.parent().zip(program.file_name()).filter(|_| is_planned || cx.has(program));
    let Some((folder, name)) = found else {
        let missing = Problem::new(
            Code::ConfigMissing,
            "it is missing, so no image can be pulled from a private ECR: set assets.ecr_credential_provider",
        );
        let missing = missing.at(program.display());
        // EKS's own images all have it, so there something is broken.
        if !cx.is_stock() {
            return Err(missing);
        }
        plan.warn(missing);
        return Ok(());
    };
    let newer = (cx.kubelet >= Version(1, 32)).then_some("ecr-public.aws.com");
    let config = credential_provider_config(json!({
        "name": name.to_string_lossy(),
        "matchImages": ECR_HOSTS.into_iter().chain(newer).collect::<Vec<_>>(),
        "defaultCacheDuration": "12h0m0s",
    }));
    plan.add(json_file(PROVIDER_CONFIG, &config)).restarts(KUBELET);
    flags.insert("image-credential-provider-bin-dir", folder.display().to_string());
    flags.insert("image-credential-provider-config", PROVIDER_CONFIG.to_owned());
    Ok(())
}

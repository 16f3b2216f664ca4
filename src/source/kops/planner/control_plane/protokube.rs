//! protokube, which spreads names by gossip. Up to kops 1.35 it also applies add-ons on every control plane.

use std::collections::BTreeMap;

use super::{access, component};
use crate::cloud::Provider;
use crate::node::distribution::Project;
use crate::node::env;
use crate::node::unit::{self, UnitFile};
use crate::plan::{Builder, Certificate, File, Format, Issuer, Resource, Spec, Unit};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs};
use crate::source::kops::release::Release;
use crate::source::kops::schema::{BootConfig, Gossip, NodeupConfig};

pub const UNIT: &str = "protokube.service";
const FOLDER: &str = "/opt/kops/bin";
const ENVIRONMENT: &str = "/etc/sysconfig/protokube";

const S3: [&str; 4] = ["S3_ENDPOINT", "S3_REGION", "S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"];
const SCALEWAY: [&str; 3] = ["SCW_SECRET_KEY", "SCW_ACCESS_KEY", "SCW_DEFAULT_PROJECT_ID"];
const OPENSTACK: [&str; 14] = [
    "OS_AUTH_URL",
    "OS_APPLICATION_CREDENTIAL_ID",
    "OS_APPLICATION_CREDENTIAL_SECRET",
    "OS_DOMAIN_ID",
    "OS_DOMAIN_NAME",
    "OS_PASSWORD",
    "OS_PROJECT_DOMAIN_ID",
    "OS_PROJECT_DOMAIN_NAME",
    "OS_PROJECT_ID",
    "OS_PROJECT_NAME",
    "OS_REGION_NAME",
    "OS_TENANT_ID",
    "OS_TENANT_NAME",
    "OS_USERNAME",
];

fn runs(boot: &BootConfig, config: &NodeupConfig, release: Release) -> bool {
    let is_control_plane = boot.instance_group_role.is_control_plane();
    if release.protokube_applies_channels() {
        is_control_plane || config.uses_legacy_gossip
    } else {
        config.uses_legacy_gossip && (is_control_plane || boot.api_server_ips.is_empty())
    }
}

/// The variables that protokube gets from nodeupd's own environment. A group is passed whole if its first is set.
fn inherited(provider: Provider, release: Release) -> Vec<Vec<&'static str>> {
    let tls_setting = release.passes_openstack_tls_setting().then_some("KOPS_OS_TLS_INSECURE_SKIP_VERIFY");
    let optional = [
        (provider == Provider::DigitalOcean, &["DIGITALOCEAN_ACCESS_TOKEN"][..]),
        (provider == Provider::Scaleway, &SCALEWAY),
        (release.passes_aliyun_keys(), &["ALIYUN_ACCESS_KEY_ID", "ALIYUN_ACCESS_KEY_SECRET"]),
        (release.passes_azure_storage_account(), &["AZURE_STORAGE_ACCOUNT"]),
    ];
    let mut groups = vec![S3.to_vec(), OPENSTACK.into_iter().chain(tls_setting).collect()];
    groups.extend(["AWS_REGION", "GOSSIP_DNS_CONN_LIMIT", "HCLOUD_TOKEN", "OSS_REGION"].map(|name| vec![name]));
    groups.extend(optional.into_iter().filter(|(wanted, _)| *wanted).map(|(_, group)| group.to_vec()));
    groups
}

pub fn needs(needs: &mut Needs, boot: &BootConfig, config: &NodeupConfig, release: Release) {
    if runs(boot, config, release) {
        let names = inherited(boot.cloud_provider, release).concat().into_iter().chain(["PATH"]);
        needs.facts.env.extend(names.map(String::from));
    }
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    if !runs(cx.boot, cx.config, cx.release) {
        return Ok(());
    }
    let program = format!("{FOLDER}/protokube");
    let file = cx.assets.program(plan, "protokube", &program)?;
    plan.add(file).restarts(UNIT);
    if cx.release.protokube_applies_channels() {
        let file = cx.assets.program(plan, "channels", &format!("{FOLDER}/channels"))?;
        plan.add(file);
    }
    plan.add(File::new(ENVIRONMENT, Format::Env, environment(cx)?).secret()).restarts(UNIT);

    let flags = flags(cx);
    let has_secret = flags.iter().any(|flag| flag.starts_with("--gossip-secret"));
    let definition = UnitFile::described("kops' gossip and add-on agent")
        .set("Service", "ExecStart", unit::command([program].into_iter().chain(flags))?)
        .section("Service", [("EnvironmentFile", ENVIRONMENT), ("Restart", "always"), ("RestartSec", "3s")])
        .set("Service", "StartLimitInterval", "0")
        .wanted_by("multi-user.target");
    let file = cx.unit_file(&UNIT.into(), definition.render()?);
    plan.add(if has_secret { file.secret() } else { file }).restarts(UNIT);
    let unit = plan.add(Unit::running(UNIT)).id();

    // kops-controller's name resolves only once gossip has brought it.
    let is_remote = |resource: &&Resource| {
        matches!(resource.spec, Spec::Certificate(Certificate { issuer: Issuer::Remote(_), .. }))
    };
    for id in plan.iter().filter(is_remote).map(Resource::id).collect::<Vec<_>>() {
        if let Some(certificate) = plan.get_mut(&id) {
            certificate.needs(unit.clone());
        }
    }
    Ok(())
}

fn flags(cx: &Context) -> Vec<String> {
    let config = cx.config;
    let mut flags = vec![format!("--cloud={}", cx.provider), "--containerized=false".to_owned(), "--v=4".to_owned()];
    if config.uses_legacy_gossip {
        flags.push("--gossip=true".to_owned());
        flags.extend(gossip_flags(&config.gossip_config, ""));
        if let Some(secondary) = &config.gossip_config.secondary {
            flags.extend(gossip_flags(secondary, "-secondary"));
            // The empty protocol turns off the second network that protokube joins by default.
            flags
                .extend((secondary.protocol.as_deref() == Some("")).then(|| "--gossip-protocol-secondary=".to_owned()));
        }
    }
    if cx.release.protokube_applies_channels() {
        let dot = if config.uses_legacy_gossip { "" } else { "." };
        // A zone without a dot is given by its ID.
        let any_name = if config.dns_zone.is_empty() || config.dns_zone.contains('.') { "" } else { "*/" };
        flags.extend(with_values([
            ("bootstrap-master-node-labels", "true"),
            ("channels", &config.channels.join(",")),
            ("cluster-id", &config.cluster_name),
            ("dns-internal-suffix", &format!("{dot}internal.{}", config.cluster_name)),
            ("master", &cx.role.is_control_plane().to_string()),
            ("node-name", &cx.node_name()),
            ("zone", &format!("{any_name}{}", config.dns_zone)),
        ]));
    }
    flags.sort();
    flags
}

fn gossip_flags(gossip: &Gossip, suffix: &str) -> Vec<String> {
    with_values([
        (&format!("gossip-listen{suffix}"), &gossip.listen),
        (&format!("gossip-protocol{suffix}"), gossip.protocol.as_deref().unwrap_or_default()),
        (&format!("gossip-secret{suffix}"), gossip.secret.expose()),
    ])
}

fn with_values<const N: usize>(flags: [(&str, &str); N]) -> Vec<String> {
    flags.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("--{name}={value}")).collect()
}

fn environment(cx: &Context) -> Result<String> {
    let value = |name| cx.facts.env(name).unwrap_or_default().to_owned();
    let is_set = |group: &Vec<&str>| group.first().is_some_and(|first| cx.facts.env(first).is_some());
    let names = inherited(cx.provider, cx.release).into_iter().filter(is_set).flatten();
    let mut variables: BTreeMap<_, _> = names.map(|name| (name, value(name))).collect();
    if let Some(name) = SCALEWAY.iter().find(|name| variables.get(*name).is_some_and(String::is_empty)) {
        return Err(Problem::new(Code::FactsUnavailable, format!("SCW_SECRET_KEY is set, but {name} is not")));
    }
    variables.extend(component::proxy_variables(cx));
    if cx.release.protokube_applies_channels() {
        variables.insert("KUBECONFIG", access::CHANNELS_KUBECONFIG.to_owned());
    }
    if cx.runs(Project::Flatcar) {
        variables.insert("PATH", format!("{FOLDER}:{}", value("PATH")));
    }
    env::render(variables)
}

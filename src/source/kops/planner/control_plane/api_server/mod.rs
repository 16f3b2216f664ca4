//! kube-apiserver: the settings that depend on the node, and its secrets.

mod certificates;
mod pod;

use std::net::IpAddr;

use super::keyset::{self, SERVICE_ACCOUNT};
use super::{authentication, component, store};
use crate::cloud::Provider;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs, secrets};
use crate::source::kops::schema::{ApiServerConfig, BootConfig, NodeupConfig};
use crate::source::kops::settings::{Component, Settings};

const NAME: &str = "kube-apiserver";
const ENCRYPTION_SECRET: &str = "encryptionconfig";

pub fn needs(needs: &mut Needs, boot: &BootConfig, config: &NodeupConfig) {
    for name in [SERVICE_ACCOUNT, certificates::ETCD_CA, certificates::AGGREGATOR_CA] {
        keyset::need(needs, config, name);
    }
    let encrypts = config.api_server_config.as_ref().is_some_and(|api| !api.encryption_config_secret_hash.is_empty());
    let names = authentication::TOKEN_USERS.into_iter().chain(encrypts.then_some(ENCRYPTION_SECRET));
    needs.objects.extend(names.filter_map(|name| secrets::location(config, name)));
    needs.objects.extend(pod::sidecar_location(boot, config));
}

pub fn config<'a>(cx: &Context<'a>) -> Result<&'a ApiServerConfig> {
    let missing = || Problem::new(Code::ConfigInvalid, "APIServerConfig is missing, which this role needs");
    cx.config.api_server_config.as_ref().ok_or_else(missing)
}

/// The folder of its keys and secrets.
pub fn folder(cx: &Context) -> String {
    format!("{}/{NAME}", cx.srv())
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let config = config(cx)?;
    let mut settings = component::settings(cx, plan, Component::ApiServer, &config.kube_api_server)?;
    settings.set_default("cpuRequest", "150m");
    if let Some(address) = advertised_address(cx) {
        settings.set("advertiseAddress", address.to_string());
    }
    if !cx.role.is_control_plane() {
        use_remote_etcd(cx, &mut settings);
    }
    // Kubernetes has dropped the older flag.
    if let plugins @ [_, ..] = settings.list("admissionControl") {
        settings.set("enableAdmissionPlugins", plugins.to_vec());
        settings.unset("admissionControl");
    }
    plan_service_account_keys(cx, plan, &mut settings)?;
    plan_encryption(cx, plan, &mut settings)?;
    authentication::plan(cx, plan, &mut settings)?;
    certificates::plan(cx, plan, &mut settings)?;
    pod::plan(cx, plan, &settings)
}

/// Where the address of the default route, which the API server would choose, is the wrong one.
fn advertised_address(cx: &Context) -> Option<IpAddr> {
    let is_routable = |address: &IpAddr| matches!(address, IpAddr::V6(v6) if !(v6.is_unicast_link_local() || v6.is_loopback() || v6.is_multicast()));
    match cx.provider {
        Provider::Hetzner => cx.instance.private_ipv4,
        Provider::Metal if cx.config.networking.is_ipv6_only() && cx.release.advertises_metal_ipv6() => {
            cx.facts.interface.as_ref()?.addresses.iter().copied().find(is_routable)
        }
        _ => None,
    }
}

/// The config gives etcd's address as the control plane sees it.
fn use_remote_etcd(cx: &Context, settings: &mut Settings) {
    let leases = cx.release.knows_etcd_leases().then_some(("coordination.k8s.io/leases", "leases"));
    let remote =
        |url: &str, etcd| url.replace("127.0.0.1", &format!("{etcd}.etcd.internal.{}", cx.config.cluster_name));
    let servers: Vec<_> = settings.list("etcdServers").iter().map(|url| remote(url, "main")).collect();
    settings.set("etcdServers", servers);
    let overrides = settings.list("etcdServersOverrides").iter().map(|entry| {
        let cluster =
            [("/events", "events")].into_iter().chain(leases).find(|(resource, _)| entry.starts_with(resource));
        cluster.map_or_else(|| entry.clone(), |(_, etcd)| remote(entry, etcd))
    });
    settings.set("etcdServersOverrides", overrides.collect::<Vec<_>>());
}

fn plan_service_account_keys(cx: &Context, plan: &mut Builder, settings: &mut Settings) -> Result<()> {
    let [public, private] = ["pub", "key"].map(|suffix| format!("{}/service-account.{suffix}", folder(cx)));
    plan.add(File::new(&public, Format::Exact, config(cx)?.service_account_public_keys.as_str()).mode(0o600))
        .one_way("tokens that a new key has signed would no longer be accepted");
    settings.set("serviceAccountKeyFile", [settings.list("serviceAccountKeyFile"), &[public]].concat());
    if !settings.is_set("serviceAccountSigningKeyFile") {
        plan.add(keyset::keypair(cx, SERVICE_ACCOUNT)?.key_file(private.clone()));
        settings.set("serviceAccountSigningKeyFile", private);
    }
    Ok(())
}

fn plan_encryption(cx: &Context, plan: &mut Builder, settings: &mut Settings) -> Result<()> {
    if config(cx)?.encryption_config_secret_hash.is_empty() {
        return Ok(());
    }
    let missing = || store::missing(&format!("secret {ENCRYPTION_SECRET}")).at("APIServerConfig enables encryption");
    let secret = cx.secret(ENCRYPTION_SECRET)?.ok_or_else(missing)?;
    let path = format!("{}/encryptionconfig.yaml", folder(cx));
    plan.add(File::new(&path, Format::Exact, secret).mode(0o600).secret())
        .one_way("what is encrypted with a new key cannot be read without it");
    settings.set("encryptionProviderConfig", path);
    Ok(())
}

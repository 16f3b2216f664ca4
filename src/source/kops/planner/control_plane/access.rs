//! Who administers the cluster from the node: people with kubectl, and kops' `channels`, which applies add-ons.

use serde_json::{Map, Value};

use super::{component, store};
use crate::cloud::Provider;
use crate::facts::Account;
use crate::node::{pod, yaml};
use crate::plan::{Builder, Directory, File, Format, Owner, Part, Spec};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs, Subject, static_pod};
use crate::source::kops::release::Release;
use crate::source::kops::schema::NodeupConfig;

pub const CHANNELS_KUBECONFIG: &str = "/var/lib/kops/kubeconfig";
const CHANNELS: &str = "kops-channels";
const CHANNELS_UID: u32 = 10013;

pub fn needs(needs: &mut Needs, config: &NodeupConfig, release: Release) {
    if !release.protokube_applies_channels() && !config.channels_manifest.is_empty() {
        needs.objects.push(config.channels_manifest.clone());
    }
}

fn admin_kubeconfig(cx: &Context, plan: &mut Builder, name: &str) -> Result<Vec<Part>> {
    cx.kubeconfig(plan, name, Subject::client(name).organization("system:masters"))
}

pub fn plan_kubectl(cx: &Context, plan: &mut Builder) -> Result<()> {
    let kubectl = cx.assets.program(plan, "kubectl", &format!("{}/kubectl", cx.tool_folder()))?;
    plan.add(kubectl).may_be_late();
    let kubeconfig = admin_kubeconfig(cx, plan, "kubecfg")?;
    plan.add(File::new("/var/lib/kubectl/kubeconfig", Format::Yaml, kubeconfig.clone()).mode(0o400));
    if let Some(account) = login_account(cx).filter(|account| account.home.is_absolute()) {
        let (folder, owner) = (account.home.join(".kube"), Owner::user_and_group(&account.name, &account.group));
        plan.add(File::new(folder.join("config"), Format::Yaml, kubeconfig).mode(0o400).owner(owner.clone()));
        let private = Spec::from(Directory::new(folder).mode(0o700).owner(owner));
        match plan.get_mut(&private.id()) {
            // A file asset in it has planned it with the usual mode.
            Some(planned) => planned.spec = private,
            None => _ = plan.add(private),
        }
    }
    Ok(())
}

fn login_account<'a>(cx: &Context<'a>) -> Option<&'a Account> {
    if cx.provider == Provider::Azure && cx.release.names_azure_admin_user() {
        return cx.facts.user(&cx.config.azure_admin_user);
    }
    cx.distribution.default_users().iter().find_map(|name| cx.facts.user(name))
}

pub fn plan_channels(cx: &Context, plan: &mut Builder) -> Result<()> {
    let kubeconfig = File::new(CHANNELS_KUBECONFIG, Format::Yaml, admin_kubeconfig(cx, plan, "kops")?).mode(0o400);
    if cx.release.protokube_applies_channels() {
        plan.add(kubeconfig).restarts(super::protokube::UNIT);
        return Ok(());
    }
    let owner = component::add_user(plan, CHANNELS, CHANNELS_UID, Some("/var/lib/kops"));
    plan.add(kubeconfig.owner(owner));
    // On some clouds its environment has the credentials for the state store.
    plan.add(static_pod::manifest(CHANNELS, channels_manifest(cx)?).secret());
    Ok(())
}

fn channels_manifest(cx: &Context) -> Result<Vec<u8>> {
    let location = &cx.config.channels_manifest;
    if location.is_empty() {
        let cause = format!("channelsManifest is missing, which a control plane of kops {} has", cx.release);
        return Err(Problem::new(Code::ConfigInvalid, cause));
    }
    if !cx.config.containerd_config.selinux_enabled {
        return Ok(store::object(cx, location)?.to_vec());
    }
    let mut manifest: Map<String, Value> = store::document(cx, location)?;
    let context = child(&mut manifest, "spec").and_then(|spec| child(spec, "securityContext"));
    let context = context.ok_or_else(|| Problem::new(Code::ConfigInvalid, "channelsManifest: expected a pod"))?;
    context.insert("seLinuxOptions".to_owned(), pod::selinux_options());
    Ok(yaml::to_string(&manifest)?.into_bytes())
}

fn child<'a>(map: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    map.entry(key).or_insert_with(|| Map::new().into()).as_object_mut()
}

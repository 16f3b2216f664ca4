//! The keys with which kops-controller serves, and signs the workers' certificates.

use super::{component, keyset};
use crate::node::{guards, yaml};
use crate::plan::{Builder, File, Format};
use crate::problem::Result;
use crate::source::kops::planner::{Context, KUBERNETES_CA, Subject};
use crate::source::kops::schema::NodeupConfig;

const NAME: &str = "kops-controller";
const UID: u32 = 10011;
const FOLDER: &str = "/etc/kubernetes/kops-controller";

/// The keysets that sign a node's certificates. A node with an API server uses them for its own.
pub fn signers(config: &NodeupConfig) -> impl Iterator<Item = &'static str> {
    [KUBERNETES_CA].into_iter().chain(config.use_cilium_etcd.then_some("etcd-clients-ca-cilium"))
}

pub fn host_name(cx: &Context) -> String {
    format!("{NAME}.internal.{}", cx.config.cluster_name)
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let owner = component::add_user(plan, NAME, UID, None);
    let names = [host_name(cx)].into_iter().chain(cx.boot.api_server_ips.iter().map(ToString::to_string));
    let issued = cx.certificate(plan, NAME, KUBERNETES_CA, Subject::server(NAME).names(names))?;
    component::add_pair(plan, &issued, &format!("{FOLDER}/{NAME}"), &owner);
    for signer in signers(cx.config) {
        let keypair = keyset::keypair(cx, signer)?;
        plan.add(keypair.certificate_file(format!("{FOLDER}/{signer}.crt"))?.owner(owner.clone()));
        plan.add(keypair.key_file(format!("{FOLDER}/{signer}.key")).owner(owner.clone()));
    }
    let ids = yaml::to_string(&cx.config.keypair_ids)?;
    plan.add(File::new(format!("{FOLDER}/keypair-ids.yaml"), Format::Yaml, ids).mode(0o600).owner(owner));
    guards::daemon_set_reads(plan, NAME, FOLDER);
    Ok(())
}

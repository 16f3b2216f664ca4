//! etcd-manager: its manifests from the state store, and the CAs from which it issues its own certificates.

use std::path::Path;

use super::{keyset, store};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Needs, static_pod};
use crate::source::kops::release::Release;
use crate::source::kops::schema::NodeupConfig;

const ROTATED: &str = "a CA of etcd is rotated";

/// kube-apiserver has one client certificate for all of these, so they share the CA of their clients.
fn serves_api_server(cluster: &str, release: Release) -> bool {
    matches!(cluster, "main" | "events") || (cluster == "leases" && release.knows_etcd_leases())
}

/// The file name and the keyset of each CA of one etcd cluster.
fn authorities(cluster: &str, release: Release) -> [(&'static str, String); 3] {
    ["etcd-manager-ca", "etcd-peers-ca", "etcd-clients-ca"].map(|name| {
        let shared = name == "etcd-clients-ca" && serves_api_server(cluster, release);
        (name, if shared { name.to_owned() } else { format!("{name}-{cluster}") })
    })
}

pub fn needs(needs: &mut Needs, config: &NodeupConfig, release: Release) {
    needs.objects.extend(config.etcd_manifests.iter().cloned());
    for (_, keyset) in config.etcd_cluster_names.iter().flat_map(|cluster| authorities(cluster, release)) {
        keyset::need(needs, config, &keyset);
    }
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    for cluster in &cx.config.etcd_cluster_names {
        let folder = format!("/etc/kubernetes/pki/etcd-manager-{cluster}");
        for (name, keyset) in authorities(cluster, cx.release) {
            plan.add(File::new(format!("{folder}/{name}.crt"), Format::Pem, cx.ca(&keyset)?)).one_way(ROTATED);
            plan.add(keyset::keypair(cx, &keyset)?.key_file(format!("{folder}/{name}.key"))).one_way(ROTATED);
        }
    }
    for (position, location) in cx.config.etcd_manifests.iter().enumerate() {
        let nameless = || Problem::new(Code::ConfigInvalid, format!("etcdManifests[{position}]: expected a file"));
        let name = format!("etcd-{}", Path::new(location).file_stem().ok_or_else(nameless)?.display());
        // On some clouds its environment has the credentials for backups.
        let file = static_pod::manifest(&name, store::object(cx, location)?.to_vec()).mode(0o440).secret();
        plan.add(file);
    }
    Ok(())
}

//! The certificates that kube-apiserver serves with, and those that it shows to etcd, kubelets and extensions.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{component, config, folder};
use crate::cloud::Provider;
use crate::plan::{Builder, File, Format, Owner, Part};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, KUBERNETES_CA, Subject};
use crate::source::kops::settings::Settings;

pub const ETCD_CA: &str = "etcd-clients-ca";
pub const AGGREGATOR_CA: &str = "apiserver-aggregator-ca";

struct Client {
    name: &'static str,
    signer: &'static str,
    common_name: &'static str,
    /// The settings that name the certificate and the key.
    settings: [&'static str; 2],
    /// The file with the signer's trusted certificates, and the setting that names it.
    trust: Option<(&'static str, &'static str)>,
}

const CLIENTS: [Client; 3] = [
    Client {
        name: "etcd-client",
        signer: ETCD_CA,
        common_name: "kube-apiserver",
        settings: ["etcdCertFile", "etcdKeyFile"],
        trust: Some(("etcd-ca.crt", "etcdCAFile")),
    },
    Client {
        name: "apiserver-aggregator",
        signer: AGGREGATOR_CA,
        common_name: "aggregator",
        settings: ["proxyClientCertFile", "proxyClientKeyFile"],
        trust: Some(("apiserver-aggregator-ca.crt", "requestheaderClientCAFile")),
    },
    Client {
        name: "kubelet-api",
        signer: KUBERNETES_CA,
        common_name: "kubelet-api",
        settings: ["kubeletClientCertificate", "kubeletClientKey"],
        trust: None,
    },
];

pub fn plan(cx: &Context, plan: &mut Builder, settings: &mut Settings) -> Result<()> {
    let folder = folder(cx);
    for client in CLIENTS {
        let issued = cx.certificate(plan, client.name, client.signer, Subject::client(client.common_name))?;
        let paths = component::add_pair(plan, &issued, &format!("{folder}/{}", client.name), &Owner::default());
        client.settings.into_iter().zip(paths).for_each(|(setting, path)| settings.set(setting, path));
        if let Some((file, setting)) = client.trust {
            let path = format!("{folder}/{file}");
            plan.add(File::new(&path, Format::Pem, cx.ca(client.signer)?))
                .one_way(format!("the CA {} is rotated", client.signer));
            settings.set(setting, path);
        }
    }
    let subject = Subject::server("kubernetes-master").names(server_names(cx)?);
    let issued = cx.certificate(plan, "master", KUBERNETES_CA, subject)?;
    let [certificate, key] = ["crt", "key"].map(|suffix| format!("{folder}/server.{suffix}"));
    let chain = vec![Part::Certificate(issued.name.clone()), Part::Text(issued.ca.clone())];
    plan.add(File::new(&certificate, Format::Pem, chain));
    plan.add(issued.key_file(key.clone()));
    settings.set("tlsCertFile", certificate);
    settings.set("tlsPrivateKeyFile", key);
    settings.set_default("clientCAFile", component::cluster_ca(cx));
    Ok(())
}

fn server_names(cx: &Context) -> Result<Vec<String>> {
    let config = config(cx)?;
    let mut names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from).to_vec();
    names.push(format!("kubernetes.default.svc.{}", config.cluster_dns_domain));
    names.extend([config.api.public_name.clone(), cx.api_internal_name()]);
    names.extend(config.api.additional_sans.iter().chain(&cx.config.apiserver_additional_ips).cloned());
    names
        .extend([service_address(&cx.config.networking.service_cluster_ip_range)?.to_string(), "127.0.0.1".to_owned()]);
    if matches!(cx.provider, Provider::Hetzner | Provider::OpenStack) {
        names.extend(cx.instance.private_ipv4.map(|address| address.to_string()));
    }
    Ok(names)
}

/// The `kubernetes` Service has the address after the network's own.
fn service_address(range: &str) -> Result<IpAddr> {
    let next = |network: IpNet| network.hosts().find(|address| *address != network.network());
    let invalid =
        || Problem::new(Code::ConfigInvalid, "Networking.serviceClusterIPRange: expected a range of addresses");
    range.parse().ok().and_then(next).ok_or_else(invalid)
}

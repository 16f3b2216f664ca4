//! The AKS cluster that the node is to join.

use serde_json::Value;

use super::convert::resource_group_label;
use crate::node::labels::Label;
use crate::node::version::Version;
use crate::problem::Result;
use crate::userdata::input::{self, Text, at, invalid, require};

pub const CLUSTER_LABEL: &str = "kubernetes.azure.com/cluster";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Network {
    #[default]
    Overlay,
    NodeSubnet,
    Kubenet,
    None,
}

impl Network {
    pub fn max_pods(self) -> i32 {
        match self {
            Self::Overlay | Self::None => 250,
            Self::NodeSubnet => 30,
            Self::Kubenet => 110,
        }
    }
}

#[derive(Default)]
pub struct Cluster {
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    pub name: Option<String>,
    pub node_resource_group: Option<String>,
    pub kubernetes_version: Option<String>,
    pub subnet: Option<String>,
    pub vnet_guid: Option<String>,
    pub kubelet_identity: Option<String>,
    pub network: Network,
    pub cilium: bool,
}

/// The cluster's place in Resource Manager.
pub struct ClusterId {
    pub subscription: String,
    pub resource_group: String,
    pub name: String,
}

impl Cluster {
    /// Reads the output of `az aks show`.
    pub fn parse(text: &str) -> Result<Self> {
        let document = input::document(text)?;
        let field = |path: &str| {
            let value: &Value = at(&document, &format!("/{}", path.replace('.', "/")));
            input::lenient::<Option<Text>>(value, path).map(|text| text.map(|text| text.0))
        };
        let id = field("id")?.unwrap_or_default();
        let names = resource_names(&id, "Microsoft.ContainerService", &["managedClusters"]);
        let Some(&[subscription, resource_group, name]) = names.as_deref() else {
            return Err(invalid("id", "expected a managed cluster's resource ID, as `az aks show` prints it"));
        };
        let mode = field("networkProfile.networkPluginMode")?;
        let network = match field("networkProfile.networkPlugin")?.as_deref() {
            Some("azure") if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("overlay")) => Network::Overlay,
            Some("azure") => Network::NodeSubnet,
            Some("kubenet") => Network::Kubenet,
            Some("none") => Network::None,
            None => Network::default(),
            Some(_) => return Err(invalid("networkProfile.networkPlugin", "expected one of azure, kubenet, none")),
        };
        Ok(Self {
            subscription: Some(subscription.to_owned()),
            resource_group: Some(resource_group.to_owned()),
            name: Some(name.to_owned()),
            node_resource_group: field("nodeResourceGroup")?,
            kubernetes_version: field("currentKubernetesVersion")?.or(field("kubernetesVersion")?),
            subnet: field("agentPoolProfiles.0.vnetSubnetId")?,
            vnet_guid: None,
            kubelet_identity: field("identityProfile.kubeletidentity.clientId")?,
            network,
            cilium: field("networkProfile.networkDataplane")?.is_some_and(|dataplane| dataplane == "cilium"),
        })
    }

    pub(super) fn id(&self) -> Result<ClusterId> {
        Ok(ClusterId {
            subscription: given(self.subscription.as_deref(), "--subscription")?,
            resource_group: given(self.resource_group.as_deref(), "--resource-group")?,
            name: given(self.name.as_deref(), "--cluster-name")?,
        })
    }

    pub(super) fn node_resource_group(&self) -> Result<String> {
        const OPTION: &str = "--node-resource-group";
        let name = given(self.node_resource_group.as_deref(), OPTION)?;
        Label::new(CLUSTER_LABEL, &resource_group_label(&name)).map_err(|problem| problem.at(OPTION))?;
        Ok(name)
    }

    /// As it is sent, and as numbers. `recorded` is the one in the node class's status.
    pub(super) fn version(&self, recorded: Option<&str>) -> Result<(String, Version)> {
        const OPTION: &str = "--kubernetes-version";
        let text = given(self.kubernetes_version.as_deref().or(recorded), OPTION)?;
        let text = text.strip_prefix('v').unwrap_or(&text);
        let is_plain = text.contains('.') && text.chars().all(|c| c.is_ascii_digit() || c == '.');
        let version = Version::parse(text).filter(|_| is_plain);
        Ok((text.to_owned(), version.ok_or_else(|| invalid(OPTION, "expected a version such as 1.33.2"))?))
    }
}

/// Some of these become a segment of the request's path.
fn given(value: Option<&str>, option: &str) -> Result<String> {
    let value = value.ok_or_else(|| invalid(option, "is needed, unless --cluster gives it"))?;
    let is_name = value.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c));
    require(is_name && value.contains(|c| c != '.'), option, "may have only letters, digits and -_.()")?;
    Ok(value.to_owned())
}

pub(super) fn subnet_name(id: &str) -> Result<&str> {
    let names = resource_names(id, "Microsoft.Network", &["virtualNetworks", "subnets"]);
    let expected =
        "expected /subscriptions/ID/resourceGroups/NAME/providers/Microsoft.Network/virtualNetworks/NAME/subnets/NAME";
    names.and_then(|names| names.last().copied()).ok_or_else(|| invalid("vnetSubnetID or --subnet", expected))
}

/// The subscription, the resource group and the name for each of `types`, if the ID is of that provider and type.
fn resource_names<'a>(id: &'a str, provider: &str, types: &[&str]) -> Option<Vec<&'a str>> {
    let mut segments = id.strip_prefix('/')?.split('/');
    let mut names = Vec::new();
    for key in ["subscriptions", "resourceGroups", "providers"].iter().chain(types) {
        segments.next().filter(|found| found.eq_ignore_ascii_case(key))?;
        let name = segments.next().filter(|name| !name.is_empty())?;
        match *key {
            "providers" => name.eq_ignore_ascii_case(provider).then_some(())?,
            _ => names.push(name),
        }
    }
    segments.next().is_none().then_some(names)
}

//! Who a node is, by the cloud's word.

mod lookup;
mod provider_id;

use std::collections::BTreeMap;
use std::net::IpAddr;

pub use lookup::{Claim, Found, Identifier};
pub use provider_id::{InstanceId, ProviderId};
use serde::Serialize;

use super::objects::{GroupName, label};
pub use crate::cloud::aws::instances::BATCH;
use crate::cloud::aws::instances::Described;
use crate::node::labels::Label;
use crate::problem::{Code, Problem, Result};

pub const ROLE_PREFIX: &str = "node-role.kubernetes.io/";
const LABEL_TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/label/";
const GROUP_TAG: &str = "kops.k8s.io/instancegroup";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub instance_id: InstanceId,
    pub group: Option<GroupName>,
    pub labels: BTreeMap<String, String>,
    /// What its Node may be called.
    pub node_names: Vec<String>,
    /// With `addresses`, what its serving certificate may be for.
    #[serde(rename = "dnsNames")]
    pub names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// The tags that are no valid label or group.
    #[serde(skip)]
    pub skipped: Vec<Problem>,
}

/// Whether this is one of the labels with which the controller hands out work.
pub fn is_own_label(key: &str) -> bool {
    key.split_once('/').map(|(prefix, _)| prefix) == label::GROUP.split('/').next()
}

impl Identity {
    /// From all that EC2 gave for this ID.
    fn of(id: &InstanceId, found: &[&Described]) -> Result<Self> {
        let instance = match found {
            [] => return Err(Problem::new(Code::InstanceNotFound, format!("EC2 has no instance {id}"))),
            [only] => only,
            _ => return Err(Problem::new(Code::InstanceAmbiguous, format!("EC2 has {} instances {id}", found.len()))),
        };
        if !matches!(instance.state(), "running" | "pending") {
            let cause = format!("the instance {id} is {}, not running or pending", instance.state().escape_debug());
            return Err(Problem::new(Code::InstanceNotRunning, cause));
        }
        let node_names: Vec<_> =
            [id.as_str()].into_iter().chain(instance.private_dns_name()).map(String::from).collect();
        let names = node_names.iter().cloned().chain(instance.public_dns_name().map(String::from)).collect();
        let mut addresses: Vec<_> = instance.addresses().collect();
        addresses.sort();
        addresses.dedup();
        let (group, labels, skipped) = Default::default();
        let mut identity = Self { instance_id: id.clone(), group, labels, node_names, names, addresses, skipped };
        if let Some(lifecycle) = instance.lifecycle()
            && let Err(cause) = identity.add_label(&format!("{ROLE_PREFIX}{lifecycle}-worker"), "true")
        {
            identity.skip("lifecycle", lifecycle, &cause);
        }
        for (key, value) in instance.tags() {
            if let Err(cause) = identity.add_tag(key, value) {
                identity.skip("tag", key, &cause);
            }
        }
        Ok(identity)
    }

    fn add_tag(&mut self, key: &str, value: &str) -> Result<(), String> {
        if key == GROUP_TAG {
            self.group = Some(value.parse::<GroupName>().map_err(|error| error.to_string())?);
        }
        key.strip_prefix(LABEL_TAG_PREFIX).map_or(Ok(()), |key| self.add_label(key, value))
    }

    fn add_label(&mut self, key: &str, value: &str) -> Result<(), String> {
        Label::new(key, value).map_err(|problem| problem.message)?;
        if is_own_label(key) {
            return Err(format!("label {key:?}: no tag may set nodeupd's own labels"));
        }
        self.labels.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn skip(&mut self, kind: &str, name: &str, cause: &str) {
        let message = format!("the {kind} {name:?} of {} is skipped: {cause}", self.instance_id);
        self.skipped.push(Problem::new(Code::TagInvalid, message));
    }
}

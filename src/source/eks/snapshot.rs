//! All that a plan is made from, in a form that is saved, so that the node can be planned with every source down.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::Config;
use super::{Input, load, planner};
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::facts::Facts;
use crate::node::programs::Programs;
use crate::plan::Plan;
use crate::problem::Result;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub input: Input,
    pub facts: Facts,
}

impl Snapshot {
    pub fn offline(input: Input, facts: Facts) -> Result<Self> {
        Config::valid(&input)?;
        Ok(Self { input, facts })
    }

    /// Leaves out the facts, so it is the same across a node group.
    pub fn config_hash(&self) -> Digest {
        self.input.config_hash()
    }

    /// Each part and file, and who handles it.
    pub fn summary(&self) -> String {
        self.input.parts().join("; ")
    }

    /// A copy with this machine's own facts as they are now.
    pub fn on_this_machine(&self) -> Result<Self> {
        let facts = load::with_local(self.facts.clone(), &Config::valid(&self.input)?.spec)?;
        Ok(Self { input: self.input.clone(), facts })
    }

    pub fn plan(&self, warming: bool, programs: &Programs) -> Result<Plan> {
        planner::plan(&Config::valid(&self.input)?, &self.facts, programs, warming)
    }

    /// The merged NodeConfig with its `status`, as nodeadm caches it. It may hold secrets.
    pub fn dump(&self) -> Result<Value> {
        let instance = Provider::Aws.instance(&self.facts.metadata)?;
        let mut status = json!({
            "instance": {
                "id": instance.id,
                "region": instance.region,
                "type": instance.machine_type,
                "availabilityZone": instance.zone,
                "mac": instance.mac,
                "privateDnsName": self.facts.eks.private_dns_name,
            },
            "default": {"sandboxImage": planner::PAUSE_IMAGE},
            "kubeletVersion": planner::installed_version(&self.facts, "kubelet").map(|number| format!("v{number}")),
        });
        drop_nulls(&mut status);
        Ok(json!({"metadata": {}, "spec": Config::valid(&self.input)?.spec, "status": status}))
    }
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(entries) = value {
        entries.retain(|_, value| !value.is_null());
        entries.values_mut().for_each(drop_nulls);
    }
}

//! The two things that a node asks of EC2.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::query::{self, EC2};
use super::{Aws, facts};
use crate::facts::InstanceType;
use crate::fetch::retry::Service;
use crate::problem::{Code, Problem, Result};

/// Each request that arrives assigns another prefix, so none is repeated before the metadata has been read again.
const ONCE: Service = Service { attempts: 1, silence: Duration::from_secs(15), ..query::SERVICE };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    instance_type_set: Items,
}

#[derive(Deserialize)]
struct Items {
    #[serde(default)]
    item: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    instance_type: String,
    network_info: Network,
    gpu_info: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    maximum_network_interfaces: u32,
    ipv4_addresses_per_interface: u32,
}

impl Aws {
    pub async fn instance_type(&self, name: &str) -> Result<InstanceType> {
        let described: Described = self.ask(&EC2, "DescribeInstanceTypes", &[("InstanceType.1", name)]).await?;
        let item = described.instance_type_set.item.into_iter().find(|item| item.instance_type == name);
        let item = item.ok_or_else(|| {
            Problem::new(Code::CloudApiFailed, format!("ec2:DescribeInstanceTypes: the reply does not describe {name}"))
        })?;
        Ok(InstanceType {
            name: item.instance_type,
            maximum_network_interfaces: item.network_info.maximum_network_interfaces,
            ipv4_addresses_per_interface: item.network_info.ipv4_addresses_per_interface,
            gpu: item.gpu_info.is_some(),
        })
    }

    /// Gives the primary interface an IPv6 prefix, unless it has one.
    pub async fn assign_ipv6_prefix(&self) -> Result<()> {
        let imds = self.imds()?;
        let interface = format!("/latest/meta-data/network/interfaces/macs/{}", imds.word(facts::MAC).await?);
        if imds.text(&format!("{interface}/ipv6-prefix")).await?.is_some_and(|prefixes| !prefixes.trim().is_empty()) {
            return Ok(());
        }
        let id = imds.word(&format!("{interface}/interface-id")).await?;
        let asked = [("NetworkInterfaceId", id.as_str()), ("Ipv6PrefixCount", "1")];
        self.call(&ONCE, &EC2, "AssignIpv6Addresses", &asked).await.map(drop)
    }
}

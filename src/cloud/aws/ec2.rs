//! What a node asks of EC2.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::query::{self, EC2};
use super::{Aws, facts};
use crate::cloud::instance::word;
use crate::facts::{AddressLimits, InstanceType};
use crate::fetch::retry::{self, Service};
use crate::problem::{Code, Problem, Result};

/// Each request that arrives assigns another prefix, so none is repeated before the metadata has been read again.
const ONCE: Service = Service { attempts: 1, silence: Duration::from_secs(15), ..query::SERVICE };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    instance_type_set: Items<Item>,
}

#[derive(Deserialize)]
pub(super) struct Items<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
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
    #[serde(default)]
    default_network_card_index: u32,
    network_cards: Option<Items<Card>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Card {
    #[serde(default)]
    network_card_index: u32,
    maximum_network_interfaces: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservations {
    reservation_set: Items<Reservation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Items<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    private_dns_name: Option<String>,
}

impl Aws {
    async fn describe_type(&self, name: &str) -> Result<Item> {
        let described: Described = self.ask(&EC2, "DescribeInstanceTypes", &[("InstanceType.1", name)]).await?;
        let item = described.instance_type_set.item.into_iter().find(|item| item.instance_type == name);
        item.ok_or_else(|| {
            Problem::new(Code::CloudApiFailed, format!("ec2:DescribeInstanceTypes: the reply does not describe {name}"))
        })
    }

    pub async fn instance_type(&self, name: &str) -> Result<InstanceType> {
        let item = self.describe_type(name).await?;
        Ok(InstanceType {
            name: item.instance_type,
            maximum_network_interfaces: item.network_info.maximum_network_interfaces,
            ipv4_addresses_per_interface: item.network_info.ipv4_addresses_per_interface,
            gpu: item.gpu_info.is_some(),
        })
    }

    pub async fn address_limits(&self, instance_type: &str) -> Result<AddressLimits> {
        let network = self.describe_type(instance_type).await?.network_info;
        let mut cards = network.network_cards.into_iter().flat_map(|cards| cards.item);
        let card = cards.find(|card| card.network_card_index == network.default_network_card_index);
        let interfaces = card.and_then(|card| card.maximum_network_interfaces);
        Ok(AddressLimits {
            interfaces: interfaces.unwrap_or(network.maximum_network_interfaces),
            addresses_per_interface: network.ipv4_addresses_per_interface,
        })
    }

    /// Just after a launch, EC2 may give a blank name.
    pub async fn private_dns_name(&self, id: &str) -> Result<String> {
        const ATTEMPTS: u32 = 5;
        for attempt in 0..ATTEMPTS {
            let found: Reservations = self.ask(&EC2, "DescribeInstances", &[("InstanceId.1", id)]).await?;
            let mut instances = found.reservation_set.item.into_iter().flat_map(|found| found.instances_set.item);
            match word("privateDnsName", instances.next().and_then(|found| found.private_dns_name).as_deref())? {
                Some(name) => return Ok(name),
                None => tokio::time::sleep(retry::pause(attempt)).await,
            }
        }
        Err(Problem::new(Code::CloudApiFailed, format!("ec2:DescribeInstances: {id} has no private DNS name yet")))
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

//! What the controller asks of EC2: many instances at once.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::Aws;
use super::ec2::Items;
use super::query::{self, EC2};
use crate::fetch::retry::Service;
use crate::problem::{Code, OrProblem, Problem, Result};

/// The most values that EC2 takes in a request's filters.
pub const BATCH: usize = 200;
/// EC2 may give short or empty pages while it goes through a large account.
const MOST_PAGES: usize = 1000;
const PLACE: &str = "ec2:DescribeInstances";
/// An instance with many pod addresses takes 50 KiB.
const SERVICE: Service = Service { attempts: 5, silence: Duration::from_secs(15), limit: 32 << 20, ..query::SERVICE };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    reservation_set: Items<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Items<Described>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    pub instance_id: String,
    instance_state: State,
    instance_lifecycle: Option<String>,
    private_dns_name: Option<String>,
    dns_name: Option<String>,
    private_ip_address: Option<String>,
    ip_address: Option<String>,
    ipv6_address: Option<String>,
    tag_set: Option<Items<Tag>>,
    network_interface_set: Option<Items<Interface>>,
}

#[derive(Deserialize)]
struct State {
    name: String,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    attachment: Option<Attachment>,
    ipv6_addresses_set: Option<Items<Ipv6>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    device_index: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ipv6 {
    ipv6_address: Option<String>,
}

impl Described {
    pub fn state(&self) -> &str {
        &self.instance_state.name
    }

    /// Such as `spot`. An on-demand instance has none.
    pub fn lifecycle(&self) -> Option<&str> {
        filled(&self.instance_lifecycle)
    }

    pub fn private_dns_name(&self) -> Option<&str> {
        filled(&self.private_dns_name)
    }

    pub fn public_dns_name(&self) -> Option<&str> {
        filled(&self.dns_name)
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tag_set.iter().flat_map(|tags| &tags.item).map(|tag| (tag.key.as_str(), tag.value.as_str()))
    }

    /// Not the secondary IPv4 addresses, nor those of other interfaces, which pods have.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let is_primary = |it: &&Interface| it.attachment.iter().any(|it| filled(&it.device_index) == Some("0"));
        let primary = self.network_interface_set.iter().flat_map(|all| &all.item).filter(is_primary);
        let ipv6 = primary.flat_map(|it| &it.ipv6_addresses_set).flat_map(|all| &all.item).map(|it| &it.ipv6_address);
        let all = [&self.private_ip_address, &self.ip_address, &self.ipv6_address].into_iter().chain(ipv6);
        all.filter_map(|address| filled(address)?.parse().ok())
    }
}

fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

impl Aws {
    /// Those of up to `BATCH` instances that exist. It asks by filter, since one unknown `InstanceId` fails a call.
    ///
    /// In a filter `*` and `?` are wildcards, so the IDs must have been checked.
    pub async fn describe_instances(&self, ids: &[&str]) -> Result<Vec<Described>> {
        let keys: Vec<_> = (1..=ids.len()).map(|number| format!("Filter.1.Value.{number}")).collect();
        let (mut found, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let mut asked = vec![("MaxResults", "1000"), ("Filter.1.Name", "instance-id")];
            asked.extend(keys.iter().map(String::as_str).zip(ids.iter().copied()));
            asked.extend(token.as_deref().map(|token| ("NextToken", token)));
            let reply = self.call(&SERVICE, &EC2, "DescribeInstances", &asked).await?;
            let page = quick_xml::de::from_reader(&reply.body[..]);
            let page: Page = page.or_problem(Code::CloudApiFailed, format_args!("{PLACE}: unexpected reply"))?;
            found.extend(page.reservation_set.item.into_iter().flat_map(|reservation| reservation.instances_set.item));
            match page.next_token.filter(|next| !next.is_empty()) {
                None => return Ok(found),
                next if next == token => break,
                next => token = next,
            }
        }
        Err(Problem::new(Code::CloudApiFailed, "the pages never end").at(PLACE))
    }
}

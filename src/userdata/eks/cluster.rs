//! What a node must know of its cluster, in the shape that EKS's DescribeCluster gives it.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::node_config::ClusterDetails;
use super::{Group, Release};
use crate::problem::{Problem, Result};
use crate::userdata::input::{self, invalid, require, warning};

const RANGE: &str = "the cluster's service range (--service-cidr)";
const CA: &str = "the cluster's CA (--certificate-authority)";
const ENDPOINT: &str = "the cluster's endpoint (--endpoint)";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    pub endpoint: String,
    pub id: String,
    name: String,
    arn: String,
    certificate_authority: Authority,
    /// eksctl's name for the same.
    certificate_authority_data: String,
    kubernetes_network_config: Network,
    outpost_config: Option<Outposts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Authority {
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    service_ipv4_cidr: String,
    service_ipv6_cidr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Outposts {
    outpost_arns: Vec<String>,
}

impl Cluster {
    /// Reads the API's reply, or the cluster within it.
    pub fn parse(text: &str) -> Result<Self> {
        let document = input::document(text)?;
        match document.get("cluster").filter(|cluster| Value::is_object(cluster)) {
            Some(cluster) => input::lenient(cluster, "cluster"),
            None => input::lenient(&document, ""),
        }
    }

    /// Takes PEM, or PEM in base64.
    pub fn set_authority(&mut self, text: &str) -> Result<()> {
        let is_pem = |bytes: &Vec<u8>| pem::parse(bytes).is_ok_and(|block| block.tag() == "CERTIFICATE");
        let plain = text.trim_start_matches('\u{feff}').as_bytes().to_vec();
        let pem = Some(plain).filter(is_pem).or_else(|| input::from_base64(text, CA).ok().filter(is_pem));
        let pem = pem.ok_or_else(|| invalid(CA, "expected a file with a PEM certificate, or its base64"))?;
        self.certificate_authority.data = BASE64_STANDARD.encode(pem);
        Ok(())
    }

    pub fn set_service_range(&mut self, range: &str) {
        let (v4, v6) = if range.contains(':') { ("", range) } else { (range, "") };
        self.kubernetes_network_config = Network { service_ipv4_cidr: v4.into(), service_ipv6_cidr: v6.into() };
    }

    pub(super) fn has_service_range(&self) -> bool {
        !self.service_range(Release::Current).is_empty()
    }

    fn service_range(&self, release: Release) -> &str {
        let Network { service_ipv4_cidr: v4, service_ipv6_cidr: v6 } = &self.kubernetes_network_config;
        if v6.is_empty() || release == Release::V0_199 { v4 } else { v6 }
    }

    /// The range's address as it is written, with 10 as its last byte.
    pub(super) fn dns(&self, release: Release, warnings: &mut Vec<Problem>) -> Result<IpAddr> {
        require(self.has_service_range(), RANGE, "is not known")?;
        let text = self.service_range(release);
        require(!text.is_empty(), RANGE, "eksctl 0.199 cannot do IPv6")?;
        let range: IpNet = text.parse().map_err(|_| invalid(RANGE, format_args!("{text:?} is not a CIDR")))?;
        let address = match range.addr() {
            IpAddr::V4(address) => IpAddr::V4((address.to_bits() & !0xff | 10).into()),
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() & !0xff | 10).into()),
        };
        if !range.contains(&address) {
            warnings.push(warning(RANGE, format_args!("the DNS address {address} is outside it; set clusterDNS")));
        }
        Ok(address)
    }

    pub(super) fn details(&self, group: &Group, release: Release) -> Result<ClusterDetails> {
        let name = &group.cluster_name;
        let cause = format_args!("is {name:?}, but the cluster's details are those of {:?}", self.name);
        require(self.name.is_empty() || self.name == *name, "metadata.name", cause)?;
        require(!self.endpoint.is_empty(), ENDPOINT, "is not known; a cluster that is being created has none yet")?;
        let is_url = Url::parse(&self.endpoint).is_ok_and(|url| url.scheme() == "https");
        require(is_url && !self.endpoint.contains(char::is_whitespace), ENDPOINT, "expected an https:// URL")?;
        let authority = [&self.certificate_authority.data, &self.certificate_authority_data];
        let authority =
            authority.into_iter().find(|data| !data.is_empty()).ok_or_else(|| invalid(CA, "is not known"))?;

        let on_outpost = self.is_on_outpost(group)? && release == Release::Current;
        let id = if self.id.is_empty() { name } else { &self.id };
        Ok(ClusterDetails {
            name: name.clone(),
            api_server_endpoint: self.endpoint.clone(),
            certificate_authority: BASE64_STANDARD.encode(input::from_base64(authority, CA)?),
            cidr: self.service_range(release).to_owned(),
            enable_outpost: on_outpost.then_some(true),
            id: if on_outpost { id.clone() } else { String::new() },
        })
    }

    fn is_on_outpost(&self, group: &Group) -> Result<bool> {
        let Some(arn) = &group.outpost else { return Ok(self.outpost_config.is_some()) };
        // Only a whole description, which has the cluster's ARN, can show that it is on none.
        let agrees = self.outpost_config.as_ref().map_or(self.arn.is_empty(), |on| on.outpost_arns.contains(arn));
        require(agrees, "outpost.controlPlaneOutpostARN", "the cluster is not on this Outpost").map(|()| true)
    }
}

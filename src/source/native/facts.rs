//! The facts that values can use, gathered only where one does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::cloud::{Cloud, Provider};
use crate::facts::{self, Facts, Metadata, Wanted};
use crate::node::kubelet::UPSTREAM_RESOLVERS;
use crate::problem::Result;
use crate::settings::placeholders::{self, Fact};
use crate::settings::tree::Tree;

pub fn needed(description: &Tree) -> BTreeSet<Fact> {
    let mut used = placeholders::used(description);
    used.extend(description.contains_key("cluster").then_some(Fact::Hostname));
    used
}

/// A fact that nothing uses is left out, since a change in any fact starts an apply.
pub async fn gather(
    cloud: &dyn Cloud,
    provider: Provider,
    used: &BTreeSet<Fact>,
    saved: Option<&Facts>,
) -> Result<Facts> {
    let is_local = |fact: &Fact| matches!(fact, Fact::Arch | Fact::Os | Fact::OsVersion | Fact::Hostname | Fact::Cloud);
    let metadata = if used.iter().all(is_local) {
        Metadata::default()
    } else {
        let earlier = saved.map(|saved| saved.metadata.clone()).filter(|metadata| !metadata.0.is_empty());
        cloud.metadata().await.or_else(|problem| earlier.filter(|_| problem.code.is_outage()).ok_or(problem))?
    };
    let machine = facts::network(&Wanted::default(), provider.instance(&metadata)?.mac.as_deref())?;
    let uses_interface = [Fact::Interface, Fact::Mac, Fact::Ipv4, Fact::Ipv6].iter().any(|fact| used.contains(fact));
    Ok(Facts {
        hostname: if used.contains(&Fact::Hostname) { machine.hostname } else { String::new() },
        interface: machine.interface.filter(|_| uses_interface),
        metadata,
        ..Facts::default()
    })
}

pub fn with_local(saved: Facts) -> Result<Facts> {
    let wanted = Wanted { paths: [UPSTREAM_RESOLVERS.into()].into(), ..Wanted::default() };
    let Facts { arch, os_release, files, .. } = facts::with_local(Facts::default(), &wanted)?;
    Ok(Facts { arch, os_release, files, ..saved })
}

/// The cloud that a file of facts came from.
pub fn provider_of(facts: &Facts) -> Provider {
    let knows = |provider: &Provider| provider.instance(&facts.metadata).is_ok_and(|instance| instance.id.is_some());
    Provider::ALL.into_iter().find(knows).unwrap_or(Provider::Metal)
}

pub fn values(provider: Provider, facts: &Facts) -> Result<BTreeMap<Fact, String>> {
    let instance = provider.instance(&facts.metadata)?;
    let interface = facts.interface.as_ref();
    let address = |from_cloud: Option<IpAddr>, fits: fn(&IpAddr) -> bool| {
        from_cloud.or_else(|| interface?.addresses.iter().copied().find(fits)).map(|address| address.to_string())
    };
    let value = |fact| match fact {
        Fact::Arch => Some(facts.arch.to_string()),
        Fact::Os => Some(facts.os_release.id.clone()),
        Fact::OsVersion => Some(facts.os_release.version_id.clone()),
        Fact::Hostname => Some(facts.hostname.clone()),
        Fact::Interface => interface.map(|interface| interface.name.clone()),
        Fact::Mac => interface.map(|interface| interface.mac.clone()),
        Fact::Ipv4 => address(instance.private_ipv4, |it| matches!(it, IpAddr::V4(v4) if !v4.is_link_local())),
        Fact::Ipv6 => address(instance.ipv6, |it| matches!(it, IpAddr::V6(v6) if !v6.is_unicast_link_local())),
        Fact::Cloud => Some(provider.to_string()),
        Fact::InstanceId => instance.id.clone(),
        Fact::InstanceType => instance.machine_type.clone(),
        Fact::Region => instance.region.clone(),
        Fact::Zone => instance.zone.clone(),
        Fact::ProviderId => instance.provider_id.clone(),
        Fact::LocalHostname => instance.local_hostname.clone(),
        Fact::PublicIpv4 => instance.public_ipv4.map(|address| address.to_string()),
    };
    Ok(Fact::ALL.iter().filter_map(|fact| Some((*fact, value(*fact).filter(|text| !text.is_empty())?))).collect())
}

//! How many network interfaces and addresses each instance type has.

use crate::facts::AddressLimits;

const TABLE: &str = include_str!("limits.txt");

pub fn built_in(instance_type: &str) -> Option<AddressLimits> {
    let (family, size) = instance_type.split_once('.')?;
    let size = size.replace("xlarge", "xl");
    let groups = TABLE.lines().find_map(|line| line.strip_prefix(family)?.strip_prefix(' '))?;
    let mut groups = groups.split(' ').filter_map(|group| group.split_once('='));
    let (limits, _) = groups.find(|(_, sizes)| sizes.split(',').any(|known| known == size))?;
    let (interfaces, addresses) = limits.split_once('x')?;
    Some(AddressLimits { interfaces: interfaces.parse().ok()?, addresses_per_interface: addresses.parse().ok()? })
}

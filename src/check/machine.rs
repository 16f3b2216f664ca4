//! What a file's own words tell of the node, and ways to read them from a document that may be broken.

use serde_json::Value;

use super::Machine;
use crate::node::version::Version;
use crate::settings::squashed;

const GIB: f64 = (1 << 30) as f64;

/// From kubelet's version and the machine's type, either of which may be absent or unknown.
pub fn described(version: &Value, machine_type: &Value) -> Machine {
    let size = machine_type.as_str().and_then(|name| of_ec2(name).or_else(|| of_azure(name)));
    Machine {
        kubelet: version.as_str().and_then(Version::parse),
        cpus: size.map(|(cpus, _)| cpus),
        memory: size.map(|(_, gibibytes)| gibibytes * GIB),
    }
}

/// The CPUs and GiB of the general, compute and memory families, whose names tell them. Neither is too low.
fn of_ec2(name: &str) -> Option<(f64, f64)> {
    let (family, size) = name.split_once('.')?;
    let larges = match (size, size.strip_suffix("xlarge")) {
        ("nano", _) => 0.0625,
        ("micro", _) => 0.125,
        ("small", _) => 0.25,
        ("medium", _) => 0.5,
        ("large", _) => 1.0,
        (_, Some("")) => 2.0,
        (_, times) => 2.0 * f64::from(times?.parse::<u8>().ok()?),
    };
    let gibibytes = match family.as_bytes() {
        [b't', b'2'..=b'9', ..] | [b'm', b'4'..=b'9', ..] => 8.0,
        b"c5n" => 5.34,
        [b'c', b'4'..=b'9', ..] => 4.0,
        [b'r', b'4'..=b'9', ..] => 16.0,
        _ => return None,
    };
    Some((f64::max(2.0 * larges, 2.0), gibibytes * larges))
}

/// The same for the D and E series from v3 on, such as `Standard_D4s_v5`.
fn of_azure(name: &str) -> Option<(f64, f64)> {
    let name = name.to_lowercase();
    let (size, generation) = name.strip_prefix("standard_")?.split_once("_v")?;
    let (series, rest) = size.split_at_checked(1).filter(|_| generation.parse().is_ok_and(|it: u8| it >= 3))?;
    let cpus = f64::from(rest.trim_end_matches(['a', 'd', 'l', 'p', 's']).parse::<u8>().ok()?);
    match series {
        "d" => Some((cpus, 4.0 * cpus)),
        "e" => Some((cpus, 8.0 * cpus)),
        _ => None,
    }
}

/// The value under a key in any spelling, or null.
pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    let name = squashed(name);
    value.as_object().into_iter().flatten().find(|(key, _)| squashed(key) == name).map_or(&Value::Null, |(_, it)| it)
}

/// The items of a list that are text, each with its index.
pub fn texts(list: &Value) -> impl Iterator<Item = (usize, &str)> {
    list.as_array().into_iter().flatten().enumerate().filter_map(|(index, item)| Some((index, item.as_str()?)))
}

//! Facts in values: `${fact.zone}`. No shell or Go template gives that text a meaning, so scripts need no escapes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::flaw::{self, Flaw, Place};
use super::tree::Tree;

const OPEN: &str = "${fact.";

macro_rules! facts {
    ($($variant:ident = $name:literal, like $sample:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fact {
            $($variant,)*
        }

        impl Fact {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn sample(self) -> &'static str {
                match self {
                    $(Self::$variant => $sample,)*
                }
            }
        }
    };
}

facts! {
    Arch = "arch", like "amd64",
    Os = "os", like "debian",
    OsVersion = "os_version", like "12",
    Hostname = "hostname", like "host",
    Interface = "interface", like "eth0",
    Mac = "mac", like "02:00:00:00:00:01",
    Ipv4 = "ipv4", like "192.0.2.1",
    Ipv6 = "ipv6", like "2001:db8::1",
    Cloud = "cloud", like "aws",
    InstanceId = "instance_id", like "i-1",
    InstanceType = "instance_type", like "type",
    Region = "region", like "region",
    Zone = "zone", like "zone",
    ProviderId = "provider_id", like "aws:///zone/i-1",
    LocalHostname = "local_hostname", like "host.internal",
    PublicIpv4 = "public_ipv4", like "192.0.2.2",
}

type Lookup<'a> = dyn FnMut(Fact) -> Option<String> + 'a;

pub fn used(tree: &Tree) -> BTreeSet<Fact> {
    let mut found = BTreeSet::new();
    // A name that is no fact's was refused when its file was read.
    let _ = fill(tree, &mut |fact| {
        found.insert(fact);
        Some(String::new())
    });
    found
}

/// With likely values for the facts. Null if it names one that does not exist.
pub fn with_samples(tree: &Tree) -> Value {
    fill(tree, &mut |fact| Some(fact.sample().to_owned())).unwrap_or_default()
}

pub(super) fn fill(tree: &Tree, lookup: &mut Lookup) -> Result<Value, Flaw> {
    let mut value = Value::Object(tree.clone());
    fill_value(&mut value, &Place::default(), lookup)?;
    Ok(value)
}

fn fill_value(value: &mut Value, place: &Place, lookup: &mut Lookup) -> Result<(), Flaw> {
    match value {
        Value::String(text) => *text = fill_text(text, lookup).map_err(|cause| place.flaw(cause))?,
        Value::Array(items) => {
            (0..).zip(items).try_for_each(|(index, item)| fill_value(item, &place.index(index), lookup))?;
        }
        Value::Object(entries) => {
            for (key, value) in entries {
                if key.contains(OPEN) {
                    return Err(place.key(key).flaw("facts can be used in values only"));
                }
                fill_value(value, &place.key(key), lookup)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Just before the opening, `$$` stands for one `$`. Nothing else is touched.
fn fill_text(mut rest: &str, lookup: &mut Lookup) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once(OPEN) {
        let plain = before.trim_end_matches('$');
        let dollars = before.len() - plain.len() + 1;
        filled.extend([plain, &"$".repeat(dollars / 2)]);
        if dollars.is_multiple_of(2) {
            filled.push_str(OPEN.trim_start_matches('$'));
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or("a fact lacks its closing brace")?;
        let fact = named(name)?;
        filled += &lookup(fact).ok_or_else(|| format!("this machine has no {name}{}", remedy(fact)))?;
        rest = after;
    }
    Ok(filled + rest)
}

fn named(name: &str) -> Result<Fact, String> {
    let names = || Fact::ALL.iter().map(|fact| fact.name());
    Fact::ALL.iter().copied().find(|fact| fact.name() == name).ok_or_else(|| match flaw::closest(name, names()) {
        Some(known) => format!("unknown fact; did you mean {OPEN}{known}}}?"),
        None => format!("unknown fact; expected one of {}", names().collect::<Vec<_>>().join(", ")),
    })
}

fn remedy(fact: Fact) -> &'static str {
    if fact > Fact::Cloud { ", or node.cloud does not name its cloud" } else { "" }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::node::testing::seeded;

    fn filled(text: &str) -> String {
        fill_text(text, &mut |fact| Some(format!("<{}>", fact.name()))).unwrap()
    }

    #[test]
    fn a_doubled_dollar_escapes_only_a_fact() {
        assert_eq!(filled("$$ ${fact.zone}${fact.os} $${fact.zone}"), "$$ <zone><os> ${fact.zone}");
        assert_eq!(filled("$$${fact.zone} $$$${fact.x"), "$<zone> $${fact.x");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn scripts_and_templates_stay_as_they_are(text in r"(\$|\{|\}|\.|\\|fact|zone|é| ){0,12}") {
            prop_assume!(!text.contains(OPEN));
            prop_assert_eq!(filled(&text), text);
        }
    }
}

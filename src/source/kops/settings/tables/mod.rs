//! What each setting of each component becomes. A new setting is one new row.
//!
//! A row holds for every release unless it says otherwise. So a setting that a later release added is honoured under
//! an earlier one too: the release may be a guess, and the key shows that the config's producer knew it.

mod api_server;
mod controllers;
mod kube_proxy;
mod kubelet;

use super::Component;
use crate::source::kops::release::Release;

/// One of the named ways in which releases differ.
type Difference = fn(Release) -> bool;

pub fn rows(component: Component, release: Release) -> impl Iterator<Item = &'static Setting> {
    let tables: &[&[Setting]] = match component {
        Component::Kubelet => &[kubelet::SETTINGS],
        Component::KubeProxy => &[kube_proxy::SETTINGS],
        Component::ApiServer => &[api_server::SETTINGS],
        Component::ControllerManager => &[controllers::CONTROLLER_MANAGER, controllers::LEADER_ELECTION],
        Component::Scheduler => &[controllers::SCHEDULER, controllers::LEADER_ELECTION],
    };
    tables.iter().copied().flatten().filter(move |row| row.holds_for(release))
}

#[derive(Debug)]
pub struct Setting {
    /// As in kops' config, with a dot between the keys of nested maps.
    pub key: &'static str,
    pub kind: Kind,
    flag: Option<&'static str>,
    /// The place in the component's config file, with dots likewise.
    path: Option<&'static str>,
    pub shape: Shape,
    /// A value for which the flag is left out.
    pub unless: Option<&'static str>,
    /// The flag is given once for each item, instead of once with commas.
    pub repeated: bool,
    pub even_if_empty: bool,
    pub zero_by_default: bool,
    /// Only a planner sets it: it is not a key of the config.
    pub derived: bool,
    with: Option<Difference>,
    without: Option<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Bool,
    Int32,
    Int64,
    Duration,
    Quantity,
    List,
    Map,
    /// A list of Kubernetes objects, which is passed on as it is.
    Objects,
}

/// How the value in the config file differs from the setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Same,
    /// Zero and false are left out.
    NonZero,
    /// A list of this one value.
    Single,
    /// `a,b` becomes a list.
    Commas,
    /// `a<1,b<2` becomes a map, with this character between key and value.
    Pairs(char),
    /// The map's values become booleans.
    Switches,
    /// Each `key=value:Effect` becomes an object.
    Taints,
}

/// Neither a flag nor a config key: a planner reads it, or kops has used it already.
const fn read(key: &'static str, kind: Kind) -> Setting {
    Setting {
        key,
        kind,
        flag: None,
        path: None,
        shape: Shape::Same,
        unless: None,
        repeated: false,
        even_if_empty: false,
        zero_by_default: false,
        derived: false,
        with: None,
        without: None,
    }
}

const fn flag(key: &'static str, kind: Kind, name: &'static str) -> Setting {
    Setting { flag: Some(name), ..read(key, kind) }
}

const fn config(key: &'static str, kind: Kind, path: &'static str) -> Setting {
    Setting { path: Some(path), ..read(key, kind) }
}

/// A config key where [`Release::configures_kubelet_by_file`], and a flag before.
const fn moved(key: &'static str, kind: Kind, name: &'static str, path: &'static str) -> Setting {
    Setting { path: Some(path), ..flag(key, kind, name) }
}

impl Setting {
    fn holds_for(&self, release: Release) -> bool {
        self.with.is_none_or(|has| has(release)) && !self.without.is_some_and(|has| has(release))
    }

    pub fn flag(&self, release: Release) -> Option<&'static str> {
        self.flag.filter(|_| self.path.is_none() || !release.configures_kubelet_by_file())
    }

    pub fn flag_in_any_release(&self) -> Option<&'static str> {
        self.flag
    }

    pub fn path(&self, release: Release) -> Option<&'static str> {
        self.path.filter(|_| self.flag.is_none() || release.configures_kubelet_by_file())
    }

    const fn shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    const fn unless(self, value: &'static str) -> Self {
        Self { unless: Some(value), ..self }
    }

    const fn repeated(self) -> Self {
        Self { repeated: true, ..self }
    }

    const fn even_if_empty(self) -> Self {
        Self { even_if_empty: true, ..self }
    }

    const fn zero_by_default(self) -> Self {
        Self { zero_by_default: true, ..self }
    }

    const fn derived(self) -> Self {
        Self { derived: true, ..self }
    }

    const fn with(self, difference: Difference) -> Self {
        Self { with: Some(difference), ..self }
    }

    const fn without(self, difference: Difference) -> Self {
        Self { without: Some(difference), ..self }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Component::{ApiServer, ControllerManager, KubeProxy, Kubelet, Scheduler};
    use super::*;

    #[test]
    fn no_release_has_two_rows_for_a_key_or_a_flag() {
        for component in [Kubelet, KubeProxy, ApiServer, ControllerManager, Scheduler] {
            for minor in 29..=36 {
                let release = format!("1.{minor}").parse().unwrap();
                let (mut keys, mut flags) = (BTreeSet::new(), BTreeSet::new());
                for row in rows(component, release) {
                    assert!(keys.insert(row.key.to_lowercase()), "{} in 1.{minor}", row.key);
                    assert!(row.flag(release).is_none_or(|flag| flags.insert(flag)), "{} in 1.{minor}", row.key);
                }
            }
        }
    }
}

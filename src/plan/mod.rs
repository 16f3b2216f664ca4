//! A plan: the typed resources that make up a node, and the order among them.

mod asset;
mod builder;
mod certificate;
mod compare;
mod file;
mod graph;
mod id;
mod mark;
mod outline;
mod partial;
mod precedence;
mod resource;
mod system;
mod unit;

use std::path::PathBuf;

pub use asset::{Asset, Checksum, Layout, MemberPattern, Packing, Unpack};
pub use builder::Builder;
pub use certificate::{Certificate, Issuer, LocalIssuer, Purpose, RemoteIssuer};
pub use compare::{Concern, compare};
pub use file::{Content, Directory, File, Format, Link, Owner, Part};
pub use id::{Id, Kind};
pub use mark::{Container, Guard};
pub use outline::Outline;
pub use resource::{Resource, Spec};
use serde::{Deserialize, Serialize};
pub use system::{
    AptSource, BindMount, Call, Command, ContainerRuntime, DiscoveryRegistration, Hosts, Image, ImageSource, Module,
    Package, PackageManager, Sysctl, User, Volume,
};
pub use unit::{Activity, Enablement, Unit, UnitName};

use crate::problem::Problem;

/// Only a [`Builder`] makes one, so each path has one owner and every need names a resource that comes earlier.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    resources: Vec<Resource>,
    checks: Vec<Check>,
    warnings: Vec<Problem>,
    is_partial: bool,
}

impl Plan {
    /// Each resource comes after all that it needs.
    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    pub fn get(&self, id: &Id) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.id == *id)
    }

    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

/// An apply succeeds only once the probe passes and the unit stays up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub unit: UnitName,
    pub probe: Option<Probe>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// A GET on this machine gives 200.
    Http { url: url::Url },
    /// A gRPC call with an empty request succeeds, such as `/runtime.v1.RuntimeService/Version`.
    Grpc { socket: PathBuf, method: String },
}

//! The clouds that nodeupd knows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::metadata::Dialect;
use super::{Instance, aws, azure, digitalocean, gce, hetzner, linode, metal, openstack, scaleway};
use crate::facts::Metadata;
use crate::problem::{Code, Problem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aws,
    Gce,
    Azure,
    DigitalOcean,
    Hetzner,
    OpenStack,
    Scaleway,
    Linode,
    Metal,
}

impl Provider {
    pub const ALL: [Self; 9] = [
        Self::Aws,
        Self::Gce,
        Self::Azure,
        Self::DigitalOcean,
        Self::Hetzner,
        Self::OpenStack,
        Self::Scaleway,
        Self::Linode,
        Self::Metal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Gce => "gce",
            Self::Azure => "azure",
            Self::DigitalOcean => "digitalocean",
            Self::Hetzner => "hetzner",
            Self::OpenStack => "openstack",
            Self::Scaleway => "scaleway",
            Self::Linode => "linode",
            Self::Metal => "metal",
        }
    }

    /// Whether the node's token is a bare identifier, which kops-controller confirms by calling the node back.
    pub fn uses_callback(self) -> bool {
        matches!(self, Self::Azure | Self::DigitalOcean | Self::Hetzner | Self::Scaleway | Self::Linode)
    }

    pub(super) fn dialect(self) -> &'static Dialect {
        match self {
            Self::Aws => &aws::DIALECT,
            Self::Gce => &gce::DIALECT,
            Self::Azure => &azure::DIALECT,
            Self::Scaleway => &scaleway::DIALECT,
            Self::Linode => &linode::DIALECT,
            Self::Metal => &metal::DIALECT,
            Self::OpenStack => &openstack::DIALECT,
            Self::DigitalOcean | Self::Hetzner => &Dialect::PLAIN,
        }
    }

    /// Reads saved metadata. An absent or blank value gives `None`; one that cannot be understood is an error.
    pub fn instance(self, metadata: &Metadata) -> Result<Instance> {
        match self {
            Self::Aws => aws::instance(metadata),
            Self::Gce => gce::instance(metadata),
            Self::Azure => azure::instance(metadata),
            Self::DigitalOcean => digitalocean::instance(metadata),
            Self::Hetzner => hetzner::instance(metadata),
            Self::OpenStack => openstack::instance(metadata),
            Self::Scaleway => scaleway::instance(metadata),
            Self::Linode => linode::instance(metadata),
            Self::Metal => Ok(Instance::default()),
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Provider {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|provider| provider.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Problem::new(Code::ConfigInvalid, format!("unknown cloud provider {name:?}, expected one of {known}"))
        })
    }
}

//! The boot config: the part of a node's config that kops puts into user data.

use std::net::IpAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use crate::cloud::Provider;
use crate::digest::Digest;
use crate::input;
use crate::input::typed::{Parsed, parse};
use crate::problem::{Code, Problem, Result};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BootConfig {
    pub cloud_provider: Provider,
    #[serde(default)]
    pub config_base: Option<String>,
    /// It wins over `config_base`. One without servers is read as absent.
    #[serde(default)]
    pub config_server: Option<ConfigServer>,
    #[serde(default)]
    pub api_server_ips: Vec<IpAddr>,
    #[serde(default)]
    pub cluster_name: String,
    #[serde(default)]
    pub instance_group_name: String,
    pub instance_group_role: Role,
    /// Empty if any document will do.
    #[serde(default)]
    pub nodeup_config_hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigServer {
    pub servers: Vec<String>,
    pub tls_server_name: Option<String>,
    /// PEM.
    pub ca_certificates: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Role {
    ControlPlane,
    #[serde(rename = "APIServer")]
    ApiServer,
    Node,
    Bastion,
}

impl Role {
    pub fn is_control_plane(self) -> bool {
        self == Self::ControlPlane
    }

    pub fn has_api_server(self) -> bool {
        matches!(self, Self::ControlPlane | Self::ApiServer)
    }

    pub fn can_be_warm(self) -> bool {
        matches!(self, Self::Node | Self::ApiServer)
    }

    fn store_folder(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::ApiServer => "apiserver",
            Self::Node => "node",
            Self::Bastion => "bastion",
        }
    }
}

impl BootConfig {
    pub fn parse(document: &[u8]) -> Result<Parsed<Self>> {
        let mut parsed = parse::<Self>(document)?;
        let boot = &mut parsed.value;
        boot.config_base.take_if(|base| base.is_empty());
        boot.config_server.take_if(|server| server.servers.is_empty());
        let missing = match (&mut boot.config_server, &boot.config_base) {
            (Some(server), _) => {
                server.tls_server_name.take_if(|name| name.is_empty());
                server.ca_certificates.trim().is_empty().then_some("ConfigServer.CACertificates is missing")
            }
            (None, Some(_)) => boot.instance_group_name.is_empty().then_some("InstanceGroupName is missing"),
            (None, None) => Some("neither ConfigBase nor ConfigServer.servers says where the node's config is"),
        };
        missing.map_or(Ok(parsed), |cause| Err(Problem::new(Code::ConfigInvalid, cause)))
    }

    /// Where the node's config is in the state store, unless kops-controller serves it.
    pub fn config_location(&self) -> Option<String> {
        let base = self.config_base.as_ref().filter(|_| self.config_server.is_none())?.trim_end_matches('/');
        let (role, group) = (self.instance_group_role.store_folder(), &self.instance_group_name);
        Some(format!("{base}/igconfig/{role}/{group}/nodeupconfig.yaml"))
    }

    /// Whether these exact bytes are the node config that the boot config pins.
    pub fn verify(&self, document: &[u8]) -> Result<()> {
        let hash = |bytes: &[u8]| STANDARD.encode(Digest::of(bytes).as_bytes());
        let (pinned, found) = (&self.nodeup_config_hash, hash(document));
        if pinned.is_empty() || *pinned == found {
            return Ok(());
        }
        let mut message =
            format!("the node config's hash is {found}, but NodeupConfigHash is {}", pinned.escape_debug());
        if input::decode(document).is_ok_and(|text| hash(text.as_bytes()) == *pinned) {
            message += "; it is the pinned text, saved again with another encoding, a byte-order mark, CRLF line ends \
                        or blank lines at its end";
        }
        Err(Problem::new(Code::ConfigHashMismatch, message))
    }
}

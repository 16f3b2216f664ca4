//! The chain of things that must work for a machine to be a node, and where in it each code belongs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Code;

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Metadata,
    Credentials,
    Clock,
    Dns,
    Proxy,
    ConfigSource,
    TlsTrust,
    Disk,
    Cgroups,
    Swap,
    KernelSettings,
    Containerd,
    Kubelet,
    ApiServer,
    Authentication,
    Registration,
    Cni,
    CertificateExpiry,
}

impl Link {
    pub const ALL: [Self; 18] = [
        Self::Metadata,
        Self::Credentials,
        Self::Clock,
        Self::Dns,
        Self::Proxy,
        Self::ConfigSource,
        Self::TlsTrust,
        Self::Disk,
        Self::Cgroups,
        Self::Swap,
        Self::KernelSettings,
        Self::Containerd,
        Self::Kubelet,
        Self::ApiServer,
        Self::Authentication,
        Self::Registration,
        Self::Cni,
        Self::CertificateExpiry,
    ];

    /// `None` for a code that belongs to whichever link it arose in.
    pub fn of(code: Code) -> Option<Self> {
        use Code as C;
        Some(match code {
            C::MetadataUnreachable => Self::Metadata,
            C::CredentialsUnavailable | C::IdentityUnavailable | C::KmsUnavailable | C::LifecycleHookFailed => {
                Self::Credentials
            }
            C::ClockSkew => Self::Clock,
            C::DnsFailed => Self::Dns,
            C::ProxyFailed => Self::Proxy,
            C::SettingsInvalid
            | C::ConfigMissing
            | C::ConfigInvalid
            | C::ConfigHashMismatch
            | C::StoreUnreachable
            | C::StoreDenied
            | C::StoreObjectMissing
            | C::ControllerUnreachable
            | C::ControllerRefused
            | C::ControllerReplyInvalid
            | C::AssetMissing
            | C::AssetUnreachable
            | C::AssetHashMismatch
            | C::ArchiveInvalid => Self::ConfigSource,
            C::ControllerUntrusted | C::ApiServerUntrusted => Self::TlsTrust,
            C::DiskFull
            | C::InodesExhausted
            | C::StateUnwritable
            | C::MountFailed
            | C::VolumeHasData
            | C::DiskFailed => Self::Disk,
            C::CgroupsUnusable => Self::Cgroups,
            C::SwapOn => Self::Swap,
            C::KernelSettingWrong => Self::KernelSettings,
            C::ContainerdDown => Self::Containerd,
            C::KubeletDown => Self::Kubelet,
            C::ApiServerUnreachable => Self::ApiServer,
            C::TokenRejected | C::CredentialRejected => Self::Authentication,
            C::NotRegistered | C::LabelForbidden => Self::Registration,
            C::CniMissing | C::NotReady => Self::Cni,
            C::CertificateExpiring | C::CertificateExpired => Self::CertificateExpiry,
            _ => return None,
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

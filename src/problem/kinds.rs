//! What a problem's code says about trying again.

use super::Code;

impl Code {
    /// Trying again changes nothing until someone decides, or a set time comes.
    pub fn awaits_decision(self) -> bool {
        matches!(
            self,
            Self::ChangeHeld
                | Self::ChangePending
                | Self::RolledBack
                | Self::RollbackImpossible
                | Self::DriftFound
                | Self::DriftContested
        )
    }

    /// The same config may well succeed later.
    pub fn is_circumstance(self) -> bool {
        self.is_outage()
            || matches!(
                self,
                Self::AssetUnreachable
                    | Self::PackageFailed
                    | Self::ImageFailed
                    | Self::FileFailed
                    | Self::StateUnwritable
                    | Self::SystemdUnreachable
                    | Self::ApiServerUnreachable
                    | Self::NotRegistered
                    | Self::CredentialRejected
                    | Self::DiskFull
                    | Self::InodesExhausted
            )
    }

    /// An outage that ends by itself, which kops-controller's 409 does not while the Node is Ready.
    pub fn will_pass(self) -> bool {
        self.is_outage() && self != Self::AlreadyRegistered
    }

    /// Something outside the machine gave no answer, or none for this node. That says nothing against the config.
    pub fn is_outage(self) -> bool {
        matches!(
            self,
            Self::StoreUnreachable
                | Self::StoreDenied
                | Self::MetadataUnreachable
                | Self::CredentialsUnavailable
                | Self::ClockSkew
                | Self::DnsFailed
                | Self::ProxyFailed
                | Self::CloudApiFailed
                | Self::IdentityUnavailable
                | Self::ControllerUnreachable
                | Self::ControllerUntrusted
                | Self::ControllerRefused
                | Self::ControllerReplyInvalid
                | Self::AlreadyRegistered
        )
    }
}

//! Every problem code, with the next step for the operator. A released code is never renamed or removed.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident = $name:literal: $hint:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn hint(self) -> &'static str {
                match self {
                    $(Self::$variant => $hint,)*
                }
            }
        }
    };
}

codes! {
    // Input
    SettingsInvalid = "settings-invalid": "Correct the file in /etc/nodeupd. It is read again as soon as it changes.",
    ConfigMissing = "config-missing": "Put the config in place, or correct its location. It is picked up without a restart.",
    ConfigInvalid = "config-invalid": "Correct the config at the place named. It is picked up without a restart.",
    ConfigUnknownKey = "config-unknown-key": "The key has no effect. Check its spelling, or upgrade nodeupd.",
    ConfigHashMismatch = "config-hash-mismatch": "The cluster changed after this instance's user data was made. Replace the instance, or update NodeupConfigHash.",
    ConfigUpdateAvailable = "config-update-available": "The node stays on its pinned config. Replace the instance, update NodeupConfigHash, or set kops.follow_store.",
    ConfigUnsupported = "config-unsupported": "nodeupd cannot do this on this machine. Remove it from the config.",
    DistributionUnsupported = "distribution-unsupported": "Use an image of a distribution that this kops release supports.",
    PlanConflict = "plan-conflict": "Two parts of the config contradict each other. Remove or rename one.",
    FactsUnavailable = "facts-unavailable": "The machine or its cloud did not give a fact that the config needs. Check the source named.",

    // Network and clouds
    StoreUnreachable = "store-unreachable": "Check DNS, routes, security groups and the proxy between the node and the state store.",
    StoreDenied = "store-denied": "Let the instance's identity read this object.",
    StoreObjectMissing = "store-object-missing": "The state store lacks an object that the config names. Run `kops update cluster`.",
    MetadataUnreachable = "metadata-unreachable": "Check that the instance metadata service is enabled and that no firewall rule blocks it.",
    CredentialsUnavailable = "credentials-unavailable": "Attach an identity to the instance, or set the cloud's credential variables.",
    ClockSkew = "clock-skew": "The node's clock is wrong. Check its time synchronisation.",
    ProxyFailed = "proxy-failed": "Check the proxy variables, and the login in them.",
    CloudApiFailed = "cloud-api-failed": "Check that the node can reach the API, and that its identity may make this call.",
    KmsUnavailable = "kms-unavailable": "Grant kms:GenerateRandom to use KMS. The boot needs it only if aws.require_kms is set.",
    LifecycleHookFailed = "lifecycle-hook-failed": "Grant autoscaling:DescribeLifecycleHooks and autoscaling:CompleteLifecycleAction on the group.",
    IdentityUnavailable = "identity-unavailable": "The node cannot prove who it is. Check the TPM, machine key or metadata named.",
    ControllerUnreachable = "controller-unreachable": "Check that the control plane is up, that its DNS record is set, and that port 3988 is open to the node.",
    ControllerUntrusted = "controller-untrusted": "The server's certificate is not from the boot config's CA. The user data may belong to an earlier cluster.",
    ControllerRefused = "controller-refused": "kops-controller's log gives the reason. Check the instance's identity and its instance group.",
    ControllerReplyInvalid = "controller-reply-invalid": "kops-controller may be of another release than this instance's user data. Replace the instance.",
    AlreadyRegistered = "already-registered": "kops-controller serves nothing to a Node that is Ready. Replace the instance to give it a new config or certificates.",

    // Assets
    AssetMissing = "asset-missing": "Check the config's asset list, and that each mirror has the file.",
    AssetUnreachable = "asset-unreachable": "Check DNS, routes and the proxy between the node and the mirrors.",
    AssetHashMismatch = "asset-hash-mismatch": "The mirror serves other bytes than the config names. Nothing was installed from it.",
    ArchiveInvalid = "archive-invalid": "The archive is damaged, or has a member that would land outside its folder.",

    // The machine
    StateUnwritable = "state-unwritable": "Check free space and permissions under /var/lib/nodeupd and /var/cache/nodeupd.",
    StateDamaged = "state-damaged": "The file was set aside and is being rebuilt. Check the disk.",
    StateTooNew = "state-too-new": "A newer nodeupd wrote this state. Install that version again.",
    NotRoot = "not-root": "Run it with sudo. `status`, `check` and `plan --facts` need no root.",
    Busy = "busy": "Another nodeupd process is changing this machine. Wait for it, or stop it.",
    DaemonUnreachable = "daemon-unreachable": "Run the command as root, and check `systemctl status nodeupd`.",
    FileFailed = "file-failed": "Check free space, and that the path can be written.",
    SystemdUnreachable = "systemd-unreachable": "nodeupd needs systemd and the system D-Bus.",
    UnitFailed = "unit-failed": "`journalctl --unit` with the unit's name shows why.",
    PackageFailed = "package-failed": "Check the package sources and the package's name.",
    UserFailed = "user-failed": "Check for another account with this name or number.",
    KernelSettingFailed = "kernel-setting-failed": "This kernel lacks the module or setting, or refuses the value.",
    MountFailed = "mount-failed": "Check that the device is attached, and the mount options.",
    VolumeHasData = "volume-has-data": "Only blank devices are formatted. Wipe the device, or name the file system that it holds.",
    CertificateFailed = "certificate-failed": "Check the signer's keyset and keypair ID.",
    ImageFailed = "image-failed": "Check the image's name, and that the node can reach its registry.",
    CommandFailed = "command-failed": "The message has the end of the command's output.",
    Unhealthy = "unhealthy": "`journalctl --unit` with the unit's name shows why.",
    DiskFailed = "disk-failed": "Check the instance's local disks, and that mdadm and xfsprogs are installed.",

    // Change on a running node
    ChangeHeld = "change-held": "Drain the node if need be, then run `nodeupd apply --allow-disruption`. Or replace the instance.",
    ChangePending = "change-pending": "`nodeupd plan` shows the change, and `nodeupd apply` makes it now.",
    Paused = "paused": "Run `nodeupd resume`.",
    RolledBack = "rolled-back": "The node runs on an earlier revision. Correct the config, or run `nodeupd apply` to try it again.",
    RollbackFailed = "rollback-failed": "The node is between two revisions, and nodeupd keeps trying. Check the cause named.",
    RollbackImpossible = "rollback-impossible": "Going back would not be safe, or there is nothing to go back to. Correct the config, or replace the instance.",
    DriftFound = "drift-found": "Something else changed what nodeupd manages. `nodeupd apply` puts it back.",
    DriftContested = "drift-contested": "Another program keeps changing this. Stop it, or put its change in the config.",
    CertificateExpiring = "certificate-expiring": "The node cannot sign this certificate itself. Replace the instance before it expires, unless `nodeupd controller` approves a renewal.",

    // Joining with a token
    ApiServerUnreachable = "api-server-unreachable": "Check DNS, routes, firewalls and the proxy between the node and the API server.",
    ApiServerUntrusted = "api-server-untrusted": "The API server's certificate is not from the configured CA, or not for this name. Correct the CA or the address.",
    TokenRejected = "token-rejected": "The bootstrap token has expired or was deleted. Put a new one in the config.",
    LabelForbidden = "label-forbidden": "A kubelet may not give itself this label. Remove it, or have a controller set it.",
    NotRegistered = "not-registered": "Check that the node's certificate request is approved. `journalctl --unit kubelet` shows more.",

    // The fleet
    ProviderIdMissing = "provider-id-missing": "The Node has no provider ID yet. Check that the cloud controller manager runs.",
    ProviderIdInvalid = "provider-id-invalid": "A provider ID on AWS reads aws:///ZONE/INSTANCE. Elsewhere, give the Node its group by hand.",
    InstanceNotFound = "instance-not-found": "EC2 does not know this instance. Check the region and the account.",
    InstanceAmbiguous = "instance-ambiguous": "EC2 gave several instances for one ID. Check the endpoint.",
    InstanceNotRunning = "instance-not-running": "Only a running or pending instance has an identity. Delete its Node if it is gone for good.",
    NodeNameMismatch = "node-name-mismatch": "The Node claims an instance that is not its own, and is given nothing. Find out who registered it.",
    TagInvalid = "tag-invalid": "The tag was skipped. Make its name and value those of a Kubernetes label.",
    ApiServerRefused = "api-server-refused": "Check that the credential is valid, and that RBAC allows this request.",
    RevisionInvalid = "revision-invalid": "The stored revision is missing or does not match its hash. Nothing was applied. Publish it again.",
    RolloutHalted = "rollout-halted": "`nodeupd fleet status` names the node and its problem. Publish a correction, or revert or resume the rollout.",
    RenewalFailed = "renewal-failed": "Check that the controller runs and approves requests, and that kube-controller-manager signs them.",

    // Generating user data
    InputInvalid = "input-invalid": "Correct the file or option named. Nothing was written.",
    InputDoubtful = "input-doubtful": "The output was written, but may not be what you meant. Check the place named.",
    UserDataTooLarge = "user-data-too-large": "Compress it with --gzip, or move long commands into a script that the node downloads.",
    BootstrapApiFailed = "bootstrap-api-failed": "Check the endpoint, the bearer token and the cluster's details.",
    BootstrapReplyInvalid = "bootstrap-reply-invalid": "The endpoint may not be the node bootstrapping API, or may be of another version.",
}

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

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

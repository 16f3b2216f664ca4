//! Every problem code, with its cause and the next step for the operator. A released code is never renamed or removed.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident = $name:literal: $cause:literal => $hint:literal,)*) => {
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

            /// In general. A problem's message has the particulars.
            pub fn cause(self) -> &'static str {
                match self {
                    $(Self::$variant => $cause,)*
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
    SettingsInvalid = "settings-invalid": "A file in /etc/nodeupd, or an endpoint variable, is not valid."
        => "Correct the file in /etc/nodeupd. It is read again as soon as it changes.",
    ConfigMissing = "config-missing": "The node's config, or a file that it needs, does not exist."
        => "Put the config in place, or correct its location. It is picked up without a restart.",
    ConfigInvalid = "config-invalid": "The node's config cannot be read, or has a value that cannot be used."
        => "Correct the config at the place named. It is picked up without a restart.",
    ConfigUnknownKey = "config-unknown-key": "The config has a key that nodeupd does not know."
        => "The key has no effect. Check its spelling, or upgrade nodeupd.",
    ConfigHashMismatch = "config-hash-mismatch": "The node config is not the one that the boot config pins."
        => "The cluster changed after this instance's user data was made. Replace the instance, or update NodeupConfigHash.",
    ConfigUpdateAvailable = "config-update-available": "The source has another config than the pinned one."
        => "The node stays on its pinned config. Replace the instance, update NodeupConfigHash, or set kops.follow_store.",
    ConfigUnsupported = "config-unsupported": "The config asks for something that is not implemented here."
        => "nodeupd cannot do this on this machine. Remove it from the config.",
    DistributionUnsupported = "distribution-unsupported": "The operating system is not one that the config can be planned for."
        => "Use an image of a distribution that this kops release supports.",
    PlanConflict = "plan-conflict": "The config gives one path two owners, or its parts wait for each other."
        => "Two parts of the config contradict each other. Remove or rename one.",
    FactsUnavailable = "facts-unavailable": "A fact about the machine or its cloud could not be had."
        => "The machine or its cloud did not give a fact that the config needs. Check the source named.",

    // Network and clouds
    StoreUnreachable = "store-unreachable": "The store that holds the config gives no answer, or none that can be trusted."
        => "Check DNS, routes, security groups and the proxy between the node and the state store.",
    StoreDenied = "store-denied": "The store refuses to let this instance read an object."
        => "Let the instance's identity read this object.",
    StoreObjectMissing = "store-object-missing": "An object that the config names is not in the store."
        => "The state store lacks an object that the config names. Run `kops update cluster`.",
    MetadataUnreachable = "metadata-unreachable": "The instance metadata service gives no usable answer."
        => "Check that the instance metadata service is enabled and that no firewall rule blocks it.",
    CredentialsUnavailable = "credentials-unavailable": "The node has no cloud credentials, or they are refused."
        => "Attach an identity to the instance, or set the cloud's credential variables.",
    ClockSkew = "clock-skew": "The node's clock is so far off that signatures or certificates are refused."
        => "The node's clock is wrong. Check its time synchronisation.",
    ProxyFailed = "proxy-failed": "The proxy is malformed, cannot be reached, or refuses the request."
        => "Check the proxy variables, and the login in them.",
    CloudApiFailed = "cloud-api-failed": "A call to the cloud's API failed."
        => "Check that the node can reach the API, and that its identity may make this call.",
    KmsUnavailable = "kms-unavailable": "KMS gave no random bytes."
        => "Grant kms:GenerateRandom to use KMS. The boot needs it only if aws.require_kms is set.",
    LifecycleHookFailed = "lifecycle-hook-failed": "Auto Scaling could not be told how the lifecycle action ended."
        => "Grant autoscaling:DescribeLifecycleHooks and autoscaling:CompleteLifecycleAction on the group.",
    IdentityUnavailable = "identity-unavailable": "No proof of identity could be made for kops-controller."
        => "The node cannot prove who it is. Check the TPM, machine key or metadata named.",
    ControllerUnreachable = "controller-unreachable": "No kops-controller answers."
        => "Check that the control plane is up, that its DNS record is set, and that port 3988 is open to the node.",
    ControllerUntrusted = "controller-untrusted": "kops-controller's certificate is not trusted."
        => "The server's certificate is not from the boot config's CA. The user data may belong to an earlier cluster.",
    ControllerRefused = "controller-refused": "kops-controller refuses this node's request."
        => "kops-controller's log gives the reason. Check the instance's identity and its instance group.",
    ControllerReplyInvalid = "controller-reply-invalid": "kops-controller's reply cannot be understood."
        => "kops-controller may be of another release than this instance's user data. Replace the instance.",
    AlreadyRegistered = "already-registered": "kops-controller already knows this node as Ready."
        => "kops-controller serves nothing to a Node that is Ready. Replace the instance to give it a new config or certificates, unless `nodeupd controller` provides them.",

    // Assets
    AssetMissing = "asset-missing": "A download that the node needs is not listed, or is on no mirror."
        => "Check the config's asset list, and that each mirror has the file.",
    AssetUnreachable = "asset-unreachable": "No mirror of a download answers."
        => "Check DNS, routes and the proxy between the node and the mirrors.",
    AssetHashMismatch = "asset-hash-mismatch": "A download does not have the checksum that the config gives."
        => "The mirror serves other bytes than the config names. Nothing was installed from it.",
    ArchiveInvalid = "archive-invalid": "A downloaded archive cannot be unpacked safely."
        => "The archive is damaged, or has a member that would land outside its folder.",

    // The machine
    StateUnwritable = "state-unwritable": "nodeupd cannot write its state or its cache."
        => "Check free space and permissions under /var/lib/nodeupd and /var/cache/nodeupd.",
    StateDamaged = "state-damaged": "A file of nodeupd's state cannot be read."
        => "The file was set aside and is being rebuilt. Check the disk.",
    StateTooNew = "state-too-new": "The saved state has a format that this version does not know."
        => "A newer nodeupd wrote this state. Install that version again.",
    NotRoot = "not-root": "The command needs root."
        => "Run it with sudo. `status`, `check` and `plan --facts` need no root.",
    Busy = "busy": "The lock for changing the machine is taken."
        => "Another nodeupd process is changing this machine. Wait for it, or stop it.",
    DaemonUnreachable = "daemon-unreachable": "The command cannot talk to the daemon."
        => "Run the command as root, and check `systemctl status nodeupd`.",
    FileFailed = "file-failed": "A file could not be read, written or removed."
        => "Check free space, and that the path can be written.",
    SystemdUnreachable = "systemd-unreachable": "systemd does not answer on D-Bus."
        => "nodeupd needs systemd and the system D-Bus.",
    UnitFailed = "unit-failed": "A systemd unit could not be started, stopped or enabled."
        => "`journalctl --unit` with the unit's name shows why.",
    PackageFailed = "package-failed": "The package manager could not install a package."
        => "Check the package sources and the package's name.",
    UserFailed = "user-failed": "An account could not be created."
        => "Check for another account with this name or number.",
    KernelSettingFailed = "kernel-setting-failed": "A module could not be loaded, or a sysctl could not be set."
        => "This kernel lacks the module or setting, or refuses the value.",
    MountFailed = "mount-failed": "A volume or a bind mount could not be mounted."
        => "Check that the device is attached, and the mount options.",
    VolumeHasData = "volume-has-data": "A device that was to be formatted is not blank."
        => "Only blank devices are formatted. Wipe the device, or name the file system that it holds.",
    CertificateFailed = "certificate-failed": "A key or a certificate could not be made or used."
        => "Check the signer's keyset and keypair ID.",
    ImageFailed = "image-failed": "A container image could not be pulled or imported."
        => "Check the image's name, and that the node can reach its registry.",
    CommandFailed = "command-failed": "A command of the plan ended with an error."
        => "Read the command's output. The message has its end, or names the file that holds it.",
    Unhealthy = "unhealthy": "A unit that the node needs does not stay up, or does not answer."
        => "`journalctl --unit` with the unit's name shows why.",
    DiskFailed = "disk-failed": "The instance's local disks could not be set up."
        => "Check the instance's local disks, and that mdadm and xfsprogs are installed.",

    // Change on a running node
    ChangeHeld = "change-held": "A change would disturb running pods, and has not been allowed."
        => "Drain the node if need be, then run `nodeupd apply --allow-disruption`. Or replace the instance.",
    ChangePending = "change-pending": "A change is known, and is not being made yet."
        => "`nodeupd plan` shows the change, and `nodeupd apply` makes it now.",
    Paused = "paused": "An operator has paused nodeupd on this node."
        => "Run `nodeupd resume`.",
    RolledBack = "rolled-back": "A config was applied and then taken back."
        => "The node runs on an earlier revision. Correct the config, or run `nodeupd apply` to try it again.",
    RollbackFailed = "rollback-failed": "A failed change could not be wholly undone."
        => "The node is between two revisions, and nodeupd keeps trying. Check the cause named.",
    RollbackImpossible = "rollback-impossible": "The node cannot go back to an earlier revision."
        => "Going back would not be safe, or there is nothing to go back to. Correct the config, or replace the instance.",
    DriftFound = "drift-found": "Something that nodeupd manages differs from the plan, and was not repaired."
        => "Something else changed what nodeupd manages. `nodeupd apply` puts it back.",
    DriftContested = "drift-contested": "Something that nodeupd manages is changed again after each repair."
        => "Another program keeps changing this. Stop it, or put its change in the config.",
    CertificateExpiring = "certificate-expiring": "A certificate is in the last part of its life."
        => "The node cannot sign this certificate itself. Replace the instance before it expires, unless `nodeupd controller` approves a renewal.",

    // Joining with a token
    ApiServerUnreachable = "api-server-unreachable": "The API server gives no answer."
        => "Check DNS, routes, firewalls and the proxy between the node and the API server.",
    ApiServerUntrusted = "api-server-untrusted": "The API server's certificate is not trusted."
        => "The API server's certificate is not from the configured CA, or not for this name. Correct the CA or the address.",
    TokenRejected = "token-rejected": "The API server does not accept the bootstrap token."
        => "The bootstrap token has expired or was deleted. Put a new one in the config.",
    LabelForbidden = "label-forbidden": "The cluster does not let the Node have one of its labels."
        => "A kubelet may not give itself this label. Remove it, or have a controller set it.",
    NotRegistered = "not-registered": "kubelet runs, but the cluster has no Node for it."
        => "Check that the node's certificate request is approved. `journalctl --unit kubelet` shows more.",

    // Diagnosis
    DnsFailed = "dns-failed": "A name that the node needs does not resolve."
        => "Check /etc/resolv.conf, that its name servers answer, and that the record exists.",
    DiskFull = "disk-full": "A file system that the node needs has no space left."
        => "Free some space, or give the instance a larger disk. nodeupd then goes on by itself.",
    InodesExhausted = "inodes-exhausted": "A file system that the node needs has no inodes left."
        => "Remove files, or make the file system with more inodes. nodeupd then goes on by itself.",
    CgroupsUnusable = "cgroups-unusable": "The machine's control groups are not as kubelet needs them."
        => "Boot with cgroup v2 and the controllers named. For cgroup v1, set kubelet's failCgroupV1 to false.",
    SwapOn = "swap-on": "Swap is on, and kubelet is set to refuse that."
        => "Run `swapoff -a` and take swap out of /etc/fstab, or set kubelet's failSwapOn to false.",
    KernelSettingWrong = "kernel-setting-wrong": "A sysctl does not have the value that kubelet demands."
        => "Correct the file in sysctl.d that sets it, or turn off kubelet's protectKernelDefaults.",
    ProgramMissing = "program-missing": "A program that the node needs is not installed, or cannot be run."
        => "Add the program named to the image or to the config's packages.",
    NotApplied = "not-applied": "nodeupd has not set up this part of the node yet."
        => "Start nodeupd.service if it is not running, and follow `nodeupd status`.",
    ContainerdDown = "containerd-down": "containerd is not running, or does not answer."
        => "`journalctl --unit containerd` shows why.",
    KubeletDown = "kubelet-down": "kubelet is not running, or does not answer."
        => "`journalctl --unit kubelet` shows why.",
    CredentialRejected = "credential-rejected": "The API server does not accept kubelet's credential."
        => "On EKS, give the node's role an access entry. Otherwise check the cluster's CA and the node's name.",
    CniMissing = "cni-missing": "The Node is not Ready, because it has no pod network."
        => "Install a network plugin, and check that its pod runs on this node.",
    NotReady = "not-ready": "The Node is registered, but kubelet does not report it Ready."
        => "`kubectl describe node` and `journalctl --unit kubelet` show more.",
    CertificateExpired = "certificate-expired": "kubelet's client certificate has run out."
        => "Check the clock. Then run `nodeupd apply`, or replace the instance.",
    CertificateForeign = "certificate-foreign": "kubelet had a certificate that the configured CA did not issue."
        => "kubelet gets a new one under this config. If the node was not meant to change clusters, correct the CA.",
    LifecycleAbandoned = "lifecycle-abandoned": "The node was not healthy by its deadline, and has told Auto Scaling to replace it."
        => "The other problems give the reason. Correct it, or the next instance will fail too.",

    // The fleet
    ProviderIdMissing = "provider-id-missing": "The Node does not say which instance it is."
        => "The Node has no provider ID yet. Check that the cloud controller manager runs.",
    ProviderIdInvalid = "provider-id-invalid": "The Node's provider ID is not that of an EC2 instance."
        => "A provider ID on AWS reads aws:///ZONE/INSTANCE. Elsewhere, give the Node its group by hand.",
    InstanceNotFound = "instance-not-found": "The instance that the Node names does not exist."
        => "EC2 does not know this instance. Check the region and the account.",
    InstanceAmbiguous = "instance-ambiguous": "More than one instance matches the Node."
        => "EC2 gave several instances for one ID. Check the endpoint.",
    InstanceNotRunning = "instance-not-running": "The Node's instance is stopped or terminated."
        => "Only a running or pending instance has an identity. Delete its Node if it is gone for good.",
    NodeNameMismatch = "node-name-mismatch": "The Node's name is not that of the instance that it names."
        => "The Node claims an instance that is not its own, and is given nothing. Find out who registered it.",
    TagInvalid = "tag-invalid": "An instance's tag cannot be made a label."
        => "The tag was skipped. Make its name and value those of a Kubernetes label.",
    ApiServerRefused = "api-server-refused": "The API server refuses a request."
        => "Check that the credential is valid, and that RBAC allows this request.",
    RevisionInvalid = "revision-invalid": "A revision of the fleet cannot be used."
        => "The stored revision is missing or does not match its hash. Nothing was applied. Publish it again.",
    RolloutHalted = "rollout-halted": "A rollout stopped because a node failed."
        => "`nodeupd fleet status` names the node and its problem. Publish a correction, or revert or resume the rollout.",
    RenewalFailed = "renewal-failed": "The cluster did not renew one of the node's certificates."
        => "Check that the controller runs and approves requests, and that kube-controller-manager signs them.",

    // Generating user data
    InputInvalid = "input-invalid": "An input of the command cannot be used."
        => "Correct the file or option named. Nothing was written.",
    InputDoubtful = "input-doubtful": "An input of the command is valid, but unusual."
        => "The output was written, but may not be what you meant. Check the place named.",
    UserDataTooLarge = "user-data-too-large": "The user data is larger than the cloud accepts."
        => "Compress it with --gzip, or move long commands into a script that the node downloads.",
    BootstrapApiFailed = "bootstrap-api-failed": "The call to AKS' node bootstrapping API failed."
        => "Check the endpoint, the bearer token and the cluster's details.",
    BootstrapReplyInvalid = "bootstrap-reply-invalid": "The reply of AKS' node bootstrapping API cannot be understood."
        => "The endpoint may not be the node bootstrapping API, or may be of another version.",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

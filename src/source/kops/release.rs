//! The kops release that wrote a config, and every way in which releases want different nodes.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::schema::NodeupConfig;
use crate::node::distribution::{Distribution, Project};
use crate::node::version::Version;
use crate::problem::{Code, Problem};

/// Releases newer than the newest known behave as that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    minor: u32,
    /// Without it, the last of the series is meant.
    patch: Option<u32>,
}

const OLDEST: u32 = 29;

impl Release {
    pub const NEWEST: Self = Self::series(36);

    const fn series(minor: u32) -> Self {
        Self { minor, patch: None }
    }

    /// The newest release that could have written this config, and why.
    pub fn guess(config: &NodeupConfig) -> (Self, String) {
        let (minors, reason) = marks(config);
        (Self::series(*minors.end()), reason.to_owned())
    }

    /// Whether the config's marks allow this release. One newer than the newest known counts as that.
    pub fn could_write(self, config: &NodeupConfig) -> bool {
        marks(config).0.contains(&self.minor.min(Self::NEWEST.minor))
    }

    fn since(self, minor: u32, patch: u32) -> bool {
        (self.minor, self.patch.unwrap_or(u32::MAX)) >= (minor, patch)
    }

    fn before(self, minor: u32, patch: u32) -> bool {
        !self.since(minor, patch)
    }

    /// For a change that was also made in a patch release of the series before.
    fn since_with_backport(self, minor: u32, patch: u32, earlier_patch: u32) -> bool {
        self.since(minor, patch) || (self.minor == minor - 1 && self.since(self.minor, earlier_patch))
    }

    pub fn supports(self, distribution: Distribution) -> bool {
        use Project::{AmazonLinux, CentOs, ContainerOs, Debian, Fedora, Flatcar, Rhel, Rocky, Ubuntu};
        match (distribution.project, distribution.version) {
            (Flatcar | ContainerOs, _)
            | (Debian, (11 | 12, _))
            | (Ubuntu, (22 | 24, 4))
            | (AmazonLinux, (2023, _))
            | (Rhel, (8 | 9, _))
            | (Rocky, (8, _)) => true,
            (Debian, (10, _)) | (Ubuntu, (20, 4)) | (AmazonLinux, (2, _)) => self.before(36, 0),
            (Rocky, (9, _)) => self.since(30, 0),
            (Fedora, (41, _)) => self.since(31, 0),
            (Debian, (13, _)) => self.since_with_backport(33, 1, 2),
            (Ubuntu, (25, 10)) | (Rhel | Rocky, (10, _)) | (CentOs, (9 | 10, _)) | (Fedora, (42..=44, _)) => {
                self.since(35, 0)
            }
            (Ubuntu, (26, 4)) => self.since(35, 1),
            _ => false,
        }
    }
}

/// The minor versions that write configs like this one, and what shows it.
fn marks(config: &NodeupConfig) -> (RangeInclusive<u32>, &'static str) {
    let has_asset = |name: &str| config.assets.values().flatten().any(|asset| asset.contains(name));
    let containerd = &config.containerd_config;
    if !config.channels_manifest.is_empty() {
        (36..=36, "the config has channelsManifest, as from 1.36")
    } else if containerd.sandbox_image.is_some() && !config.channels.is_empty() {
        (35..=35, "the config has both sandboxImage and channels, as only in 1.35")
    } else if containerd.sandbox_image.is_some() {
        (35..=36, "the config has sandboxImage, as in 1.35 and 1.36")
    } else if !has_asset("/crictl") || containerd.install_crictl {
        (34..=34, "the config has no sandboxImage, and crictl only on request, as in 1.34")
    } else if has_asset("/cni-plugins") && !config.install_cni_assets {
        (OLDEST..=31, "the config has CNI plugins without InstallCNIAssets, as in 1.29 to 1.31")
    } else {
        (32..=33, "the config has crictl unasked, as in 1.32 and 1.33")
    }
}

/// Each line becomes a method that says whether a release behaves so.
macro_rules! differences {
    ($($(#[$doc:meta])* $name:ident: $test:ident $arguments:tt,)*) => {
        impl Release {
            $(differences!(@method $(#[$doc])* $name $test $arguments);)*
        }
    };
    (@method $(#[$doc:meta])* $name:ident $test:ident ($($argument:literal),*)) => {
        $(#[$doc])*
        pub fn $name(self) -> bool {
            self.$test($($argument),*)
        }
    };
}

// The operating system
differences! {
    /// ebtables, ethtool, socat and the cgroup tools.
    installs_docker_era_packages: before(34, 0),
    /// conntrack, pigz, libltdl and bridge-utils.
    installs_helper_packages: before(35, 0),
    installs_nftables_for_kube_proxy: since(34, 0),
    /// Newer members of the RHEL family get nftables in place of iptables.
    prefers_nftables: since(35, 0),
    /// They also get iptables-nft and netfilter's modules, and lose firewalld.
    completes_nftables: since(35, 2),
    raises_inotify_watches: before(36, 0),
    names_azure_disks: since(34, 0),
}

// containerd
differences! {
    containerd_starts_after_dbus: since(34, 0),
    relabels_containerd: since(34, 0),
    /// Before, it was named only beside NVIDIA's, which also used the first runc shim.
    always_names_default_runtime: since(34, 0),
    /// Before, it was kubelet's `podInfraContainerImage`.
    containerd_has_sandbox_image: since(35, 0),
    uses_cni_spec_1: since(35, 0),
    /// Version 3 of `config.toml` for containerd 2, and mirrors in `certs.d`.
    knows_containerd_2: since(36, 0),
    /// With `skipInstall`, crictl comes only on request.
    skips_crictl_with_containerd: since(34, 0),
    /// Side-loaded images must differ in their file names.
    refuses_images_with_one_name: since(36, 0),
}

// kubelet and kube-proxy
differences! {
    /// Most settings, the runtime's socket and the serving certificate are in `kubelet.conf`, not flags.
    configures_kubelet_by_file: since(36, 0),
    /// Before, the least and the greatest age of unused images were text, and flags.
    has_image_ages_in_file: since(33, 0),
    makes_minimum_image_age_a_flag_again: since(36, 0),
    /// Before, it took the systemd cgroup driver.
    always_makes_slices: since(34, 0),
    has_in_tree_cloud_config: before(36, 0),
    /// From Kubernetes 1.33, whose kubelet lacks the flag.
    drops_cloud_config_flag: since(33, 0),
    /// The provider is told its region, and can serve mirrors.
    tailors_ecr_provider: since(33, 0),
    shortens_control_plane_back_off: since(35, 0),
    sets_azure_provider_id: since(36, 0),
    uses_containerized_mounter: before(36, 0),
    /// Before, a locally issued serving key was treated like the control plane's keys.
    treats_serving_keys_alike: since(36, 0),
    mounts_kube_proxy_folder: since(36, 0),
}

// Network plugins
differences! {
    always_installs_cni_plugins: before(32, 0),
    wireguard_is_optional: since(35, 0),
    links_iproute2: since(34, 2),
    /// On Ubuntu as well as Amazon Linux, and for Cilium as well as Amazon VPC.
    keeps_foreign_routes_widely: since(32, 1),
    /// Secondary interfaces are hidden from networkd, and from cloud-init's hotplug.
    hides_secondary_enis: since(34, 2),
    /// Cilium's ENI mode gets Amazon VPC's fixes, under common names, and Debian 11 and RHEL 9 get theirs.
    shares_eni_fixes: since_with_backport(35, 1, 3),
    fixes_debian_networkd: since(36, 0),
    matches_enis_by_driver: since(36, 2),
}

// The control plane
differences! {
    /// Afterwards `channels` is a static pod, and protokube only gossips.
    protokube_applies_channels: before(36, 0),
    /// The etcd cluster `leases` is one of the API server's, and its log is rotated.
    knows_etcd_leases: since(36, 0),
    drops_target_ram_flag: since(31, 0),
    passes_aliyun_keys: before(30, 0),
    passes_azure_storage_account: before(35, 1),
    passes_openstack_tls_setting: since(35, 0),
    /// From Kubernetes 1.33, whose API server lacks the flag.
    api_server_drops_cloud_config_flag: since(32, 2),
    writes_azure_cloud_config: before(36, 0),
    /// The admin kubeconfig goes to this account, instead of the distribution's.
    names_azure_admin_user: since(34, 0),
    advertises_metal_ipv6: since(34, 0),
    /// It does not start without the cluster's settings for authenticating callers.
    scheduler_requires_authentication_lookup: since(35, 0),
}

impl Release {
    /// Whether kube-apiserver has start-up and readiness probes beside its liveness probe.
    pub fn probes_api_server_start(self, kubernetes: Version) -> bool {
        self.since(36, 0) || (self.since(31, 0) && kubernetes >= Version(1, 31))
    }

    pub fn scheduler_config_version(self, kubernetes: Version) -> &'static str {
        if self.before(36, 0) && kubernetes < Version(1, 25) { "v1beta2" } else { "v1" }
    }

    pub fn keeps_mac_addresses_after_ubuntu_22(self) -> bool {
        self.before(30, 2) || self.since(32, 1)
    }

    /// The file name of the image credential provider for GCE.
    pub fn gcp_provider_asset(self) -> &'static str {
        if self.since(35, 0) { "auth-provider-gcp" } else { "v20231005-providersv0.27.1-65-g8fbe8d27" }
    }
}

impl FromStr for Release {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let numbers = text.trim().trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        let numbers: Option<Vec<u32>> = numbers.split('.').map(|number| number.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[1, minor]) if minor >= OLDEST => Ok(Self::series(minor)),
            Some(&[1, minor, patch]) if minor >= OLDEST => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(Problem::new(Code::ConfigUnsupported, format!("{text:?} is not kops 1.{OLDEST} or later"))),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> Release {
        text.parse().unwrap()
    }

    #[test]
    fn reads_versions_as_people_and_urls_give_them() {
        for (text, shown) in [("1.35", "1.35"), ("v1.35.2", "1.35.2"), ("1.37.0-beta.1+abc", "1.37.0")] {
            assert_eq!(release(text).to_string(), shown);
        }
        for text in ["", "1", "1.28.7", "2.30", "1.35.x", "1.35.2.1"] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_backport_skips_the_start_of_the_next_series() {
        let releases = ["1.33", "1.34.2", "1.34.3", "1.34", "1.35.0", "1.35.1", "1.36.0"];
        assert_eq!(
            releases.map(|text| release(text).shares_eni_fixes()),
            [false, false, true, true, false, true, true]
        );
    }

    #[test]
    fn guesses_the_newest_release_that_fits() {
        let assets = "Assets: {amd64: ['0@https://a/crictl-v1.tgz', '0@https://a/cni-plugins.tgz']}";
        for (marks, expected) in [
            ("channelsManifest: x".to_owned(), "1.36"),
            ("containerdConfig: {sandboxImage: x}".to_owned(), "1.36"),
            ("containerdConfig: {sandboxImage: x}\nchannels: [x]".to_owned(), "1.35"),
            (String::new(), "1.34"),
            (format!("{assets}\ncontainerdConfig: {{installCriCtl: true}}"), "1.34"),
            (format!("{assets}\nInstallCNIAssets: true"), "1.33"),
            (assets.to_owned(), "1.31"),
        ] {
            let config = NodeupConfig::parse(format!("KubernetesVersion: 1.30.0\n{marks}").as_bytes()).unwrap();
            assert_eq!(Release::guess(&config.value).0, release(expected), "{marks}");
            assert_eq!(release("1.29.2").could_write(&config.value), expected == "1.31", "{marks}");
            assert_eq!(release("1.40").could_write(&config.value), expected == "1.36", "{marks}");
        }
    }
}

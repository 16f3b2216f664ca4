//! Which Linux distribution a machine runs, and what follows from that.

use std::path::Path;

use crate::facts::OsRelease;
use crate::plan::PackageManager;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    pub project: Project,
    /// Major and minor: Ubuntu 24.04 is `(24, 4)`. What is not given is 0.
    pub version: (u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Project {
    Debian,
    Ubuntu,
    AmazonLinux,
    Rhel,
    Rocky,
    CentOs,
    Fedora,
    Flatcar,
    /// Google's Container-Optimized OS.
    ContainerOs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Debian,
    Rhel,
    /// A read-only image that brings its own containerd, and has no packages.
    Immutable,
}

impl Family {
    /// Where units go, leaving `/etc` to the operator where that is possible.
    pub fn unit_folder(self) -> &'static Path {
        Path::new(match self {
            Self::Debian => "/lib/systemd/system",
            Self::Rhel => "/usr/lib/systemd/system",
            Self::Immutable => "/etc/systemd/system",
        })
    }
}

impl Distribution {
    pub fn identify(release: &OsRelease) -> Option<Self> {
        let project = match release.id.as_str() {
            "debian" => Project::Debian,
            "ubuntu" => Project::Ubuntu,
            "amzn" => Project::AmazonLinux,
            "rhel" => Project::Rhel,
            "rocky" => Project::Rocky,
            "centos" => Project::CentOs,
            "fedora" => Project::Fedora,
            "flatcar" => Project::Flatcar,
            "cos" => Project::ContainerOs,
            _ => return None,
        };
        let mut numbers = release.version_id.split('.').map(|number| number.parse().unwrap_or(0));
        Some(Self { project, version: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) })
    }

    pub fn is(self, project: Project, major: u32) -> bool {
        self.project == project && self.version.0 == major
    }

    pub fn at_least(self, project: Project, major: u32) -> bool {
        self.project == project && self.version.0 >= major
    }

    pub fn family(self) -> Family {
        match self.project {
            Project::Debian | Project::Ubuntu => Family::Debian,
            Project::AmazonLinux | Project::Rhel | Project::Rocky | Project::CentOs | Project::Fedora => Family::Rhel,
            Project::Flatcar | Project::ContainerOs => Family::Immutable,
        }
    }

    pub fn package_manager(self) -> Option<PackageManager> {
        match self.family() {
            Family::Debian => Some(PackageManager::Apt),
            Family::Rhel if self.is(Project::AmazonLinux, 2) => Some(PackageManager::Yum),
            Family::Rhel => Some(PackageManager::Dnf),
            Family::Immutable => None,
        }
    }

    pub fn unit_folder(self) -> &'static Path {
        self.family().unit_folder()
    }

    /// Whether the kernel lacks the modules that iptables rules need.
    pub fn is_nftables_only(self) -> bool {
        match self.project {
            Project::Rhel | Project::Rocky | Project::CentOs => self.version.0 >= 10,
            project => project == Project::Fedora,
        }
    }

    /// The accounts that cloud images have for logging in, the likeliest first.
    pub fn default_users(self) -> &'static [&'static str] {
        match self.project {
            Project::Debian => &["admin", "root"],
            Project::Ubuntu => &["ubuntu", "root"],
            Project::AmazonLinux | Project::Rhel => &["ec2-user"],
            Project::Rocky => &["rocky"],
            Project::CentOs => &["centos"],
            Project::Flatcar => &["core"],
            Project::Fedora | Project::ContainerOs => &[],
        }
    }
}

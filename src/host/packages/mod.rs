//! The distribution's packages.

mod apt;
pub mod apt_source;
mod lock;
mod rpm;

use std::time::Duration;

pub use apt::database_stamp as apt_database_stamp;
pub use rpm::database_stamp as rpm_database_stamp;

use crate::plan::PackageManager;
use crate::problem::Result;

/// Enough for a GPU driver to be built.
const TRANSACTION_LIMIT: Duration = Duration::from_mins(60);

/// Where the package managers look for their settings, sources and keys.
pub const SETTINGS: [&str; 7] = [
    "/etc/apt",
    "/etc/dpkg",
    "/usr/share/keyrings",
    "/etc/dnf",
    "/etc/yum.conf",
    "/etc/yum.repos.d",
    "/etc/pki/rpm-gpg",
];

/// Those of the names that no installed package has or provides.
pub async fn missing(manager: PackageManager, names: &[String]) -> Result<Vec<String>> {
    match manager {
        PackageManager::Apt => apt::missing(names),
        PackageManager::Dnf | PackageManager::Yum => rpm::missing(names).await,
    }
}

/// One transaction, which runs to its end even if this is cancelled. `held_up` is told who holds a lock that it needs.
pub async fn install(manager: PackageManager, names: &[String], held_up: &(dyn Fn(String) + Sync)) -> Result<()> {
    match manager {
        PackageManager::Apt => apt::install(names, held_up).await,
        PackageManager::Dnf => rpm::install("dnf", names, held_up).await,
        PackageManager::Yum => rpm::install("yum", names, held_up).await,
    }
}

//! Packages, in one transaction, and the apt sources that they come from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::system::or_held_up;
use crate::engine::Action;
use crate::engine::finding::{Finding, Weight};
use crate::engine::ledger::RpmPackages;
use crate::engine::pass::Pass;
use crate::fetch::http::shown;
use crate::fetch::retry::{self, Service};
use crate::guarded::Guarded;
use crate::host::packages::{self, apt_source};
use crate::plan::{AptSource, Id, Kind, PackageManager, Resource, Spec};
use crate::problem::{Code, Problem, Result};

const MANAGERS: [PackageManager; 3] = [PackageManager::Apt, PackageManager::Dnf, PackageManager::Yum];
const KEY_SERVER: Service = Service {
    redirects: true,
    ..Service::new(Code::PackageFailed, |reply| retry::by_status(reply, Code::PackageFailed))
};
/// A package's script may be starting a unit that is ordered after nodeupd.
const PATIENCE: Duration = Duration::from_secs(60);

fn names<'a>(resources: impl IntoIterator<Item = &'a Arc<Resource>>, manager: PackageManager) -> Vec<String> {
    let name = |resource: &Arc<Resource>| match &resource.spec {
        Spec::Package(package) if package.manager == manager => Some(package.name.clone()),
        _ => None,
    };
    resources.into_iter().filter_map(name).collect()
}

/// Finds which of all the planned packages are missing, for [`observe`].
pub async fn look_up(pass: &Pass) -> Result<()> {
    let mut all = Vec::new();
    for manager in MANAGERS {
        all.extend(missing(pass, manager, names(&pass.resources, manager)).await?);
    }
    *pass.missing_packages.held() = all.iter().map(|name| Id::new(Kind::Package, name)).collect();
    Ok(())
}

async fn missing(pass: &Pass, manager: PackageManager, names: Vec<String>) -> Result<Vec<String>> {
    if names.is_empty() {
        return Ok(names);
    }
    if manager == PackageManager::Apt {
        // Only in memory, since reading dpkg's database runs no program.
        let (known, complete) =
            (&pass.engine.memory.installed, packages::apt_database_stamp().zip(Some(names.clone())));
        if complete.is_some() && *known.held() == complete {
            return Ok(Vec::new());
        }
        let missing = packages::missing(manager, &names).await?;
        *known.held() = complete.filter(|_| missing.is_empty());
        return Ok(missing);
    }
    let database = packages::rpm_database_stamp();
    let complete = database.map(|database| RpmPackages { database, installed: names.clone() });
    if complete.is_some() && pass.ledger.held().rpm == complete {
        return Ok(Vec::new());
    }
    let missing = packages::missing(manager, &names).await?;
    if complete.is_some() && missing.is_empty() {
        pass.ledger.held().rpm = complete;
    }
    Ok(missing)
}

pub fn observe(pass: &Pass, id: &Id) -> Option<Finding> {
    let is_missing = pass.missing_packages.held().contains(id);
    (is_missing && !pass.ledger.held().is_done(id, id)).then(|| Finding::new(Action::Install, ""))
}

/// Installs those of these packages that are missing.
pub async fn install(pass: &Pass, mut resources: Vec<&Arc<Resource>>) -> BTreeMap<Id, Result<()>> {
    resources.retain(|resource| observe(pass, &resource.id).is_some());
    let transaction = tokio::sync::OnceCell::new();
    let (transaction, all) = (&transaction, &resources);
    let each = resources.iter().map(|resource| async move {
        let id = &resource.id;
        let work = async { transaction.get_or_init(|| transact(pass, id, all)).await.clone() };
        let result = pass.tracked(id, format!("the package {}", id.name), work).await;
        if result.is_ok() {
            // A group or a pattern installs well, and is still not the name of any package.
            if pass.missing_packages.held().contains(id) {
                pass.ledger.held().set_done(id, id, None);
            }
            pass.due.held().note(resource, Weight::Real, false);
            pass.changed(id, &Finding::new(Action::Install, ""));
        }
        (id.clone(), result)
    });
    join_all(each).await.into_iter().collect()
}

async fn transact(pass: &Pass, id: &Id, resources: &[&Arc<Resource>]) -> Result<()> {
    let held_up = |reason| pass.blocked(id, reason);
    for manager in MANAGERS {
        let names = names(resources.iter().copied(), manager);
        if !names.is_empty() {
            let result = or_held_up(pass, id, PATIENCE, packages::install(manager, &names, &held_up)).await;
            result.map_err(|problem| problem.at(format_args!("install {}", names.join(", "))))?;
        }
    }
    look_up(pass).await
}

pub fn observe_source(source: &AptSource) -> Option<Finding> {
    (!apt_source::is_installed(source)).then(|| Finding::of_path(apt_source::list_path(source).exists(), ""))
}

/// An apt source's signing key, which is downloaded once in a pass.
pub async fn key(pass: &Pass, resource: &Resource) -> Result<Vec<u8>> {
    let id = &resource.id;
    let Spec::AptSource(source) = &resource.spec else {
        return Err(Problem::new(Code::PlanConflict, "is not an apt source").at(id));
    };
    if let Some(key) = pass.apt_keys.held().get(id) {
        return Ok(key.clone());
    }
    let download = async {
        let key = retry::require(&KEY_SERVER, pass.engine.http.proxied()?.get(source.key.clone())).await?.body;
        apt_source::check_key(&key).map(|_| key).map_err(|problem| problem.at(shown(&source.key)))
    };
    let key = pass.tracked(id, format!("the signing key of {}", source.name), download).await?;
    pass.apt_keys.held().insert(id.clone(), key.clone());
    Ok(key)
}

pub async fn add_source(pass: &Arc<Pass>, resource: &Resource, source: &AptSource) -> Result<()> {
    let (key, source) = (key(pass, resource).await?, source.clone());
    pass.blocking(move |_| apt_source::install(&source, &key)).await
}

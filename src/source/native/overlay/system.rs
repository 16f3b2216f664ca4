//! Files, kernel settings and packages.

use std::collections::BTreeSet;

use super::{Context, file_at};
use crate::node::distribution::Distribution;
use crate::node::{HEADER, kernel};
use crate::plan::{Builder, Content, File, Format, Id, Kind, Owner, Package, Packing, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::settings::system;
use crate::source::native::downloads;

/// The last file wins, and the sources' own names start with 99 and 999.
const SYSCTLS: &str = "/etc/sysctl.d/zz-nodeupd.conf";
const MODULES: &str = "/etc/modules-load.d/nodeupd-settings.conf";

pub fn files(cx: &Context, plan: &mut Builder) -> Result<()> {
    for given in &cx.document.file {
        let path = given.path.as_str();
        let content = content(cx, plan, given).map_err(|problem| problem.at(format_args!("file {path}")))?;
        let earlier = file_at(plan, path);
        let format = earlier.map_or(Format::Exact, |earlier| earlier.format);
        // What replaces a key must not be easier to read than the key was.
        let usual = earlier.map_or(0o644, |earlier| earlier.mode) & if given.secret { 0o700 } else { 0o7777 };
        let mode = given.mode.as_ref().map_or(usual, |mode| *mode.0);
        let secret = given.secret || mode & 0o004 == 0 || earlier.is_some_and(|earlier| earlier.secret);
        let [user, group] = [&given.owner, &given.group].map(|name| name.as_ref().map(|name| name.as_str().to_owned()));
        let file = File { secret, ..File::new(path, format, content).mode(mode).owner(Owner { user, group }) };
        plan.replace(file).restarts.extend(given.restart.iter().map(|unit| UnitName::clone(unit)));
    }
    Ok(())
}

fn content(cx: &Context, plan: &mut Builder, given: &system::File) -> Result<Content> {
    if let Some((url, hashes)) = given.url.as_ref().zip(given.sha256.as_ref()) {
        let asset = downloads::asset(url, hashes, cx.facts.arch, Packing::Plain)?;
        return Ok(Content::Asset { asset: plan.add(asset).id(), member: None });
    }
    let bytes = given.base64.as_ref().map(|bytes| bytes.to_vec());
    Ok(bytes.unwrap_or_else(|| given.content.clone().unwrap_or_default().into_bytes()).into())
}

pub fn kernel(cx: &Context, plan: &mut Builder) {
    let sysctls = &cx.document.sysctl;
    if !sysctls.is_empty() {
        sysctls.keys().for_each(|key| plan.remove(&Id::new(Kind::Sysctl, key.as_str())));
        let lines: Vec<_> = sysctls.iter().map(|(key, value)| format!("{} = {}\n", key.as_str(), value.0)).collect();
        kernel::sysctls(plan, SYSCTLS, format!("{HEADER}{}", lines.concat()));
    }
    let modules: BTreeSet<_> = cx.document.system.modules.iter().map(|name| name.as_str()).collect();
    if !modules.is_empty() {
        kernel::modules_in(plan, MODULES, &Vec::from_iter(modules));
    }
}

pub fn packages(cx: &Context, plan: &mut Builder) -> Result<()> {
    let manager = Distribution::identify(&cx.facts.os_release).and_then(Distribution::package_manager);
    for name in &cx.document.system.packages {
        let manager = manager.ok_or_else(|| {
            let cause = format!("system.packages: nodeupd knows no package manager for {}", cx.facts.os_release.id);
            Problem::new(Code::ConfigUnsupported, cause)
        })?;
        plan.add(Package { name: String::clone(name), manager });
    }
    Ok(())
}

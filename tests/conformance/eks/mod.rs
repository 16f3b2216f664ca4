//! The cases under `eks`: what nodeadm wrote and ran for a NodeConfig.

mod case;
mod defects;
mod plain;
mod recorded;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use case::Case;
use libtest_mimic::Trial;
use nodeupd::facts::AddressLimits;
use nodeupd::source::eks::limits;
use recorded::Outcome;
use serde_json::Value;

use crate::diff::Differences;

pub fn trials(cases: &[PathBuf]) -> Vec<Trial> {
    let trial = |name: String, path: PathBuf, run: fn(&Path) -> Result<()>| {
        Trial::test(name, move || run(&path).map_err(|error| format!("{error:#}").into()))
    };
    let table = cases.first().map(|case| case.with_file_name("instance-info.jsonl")).filter(|table| table.exists());
    let table = table.map(|table| trial("instance-limits".to_owned(), table, compare_limits));
    cases.iter().map(|case| trial(format!("eks/{}", crate::name(case)), case.clone(), run)).chain(table).collect()
}

fn run(folder: &Path) -> Result<()> {
    let case = Case::read(folder)?;
    let planned = case.plan();
    if let Some(error) = case.error() {
        return match planned {
            Ok(planned) if case.is_defect() => defects::judge_refusal(&case, error, &planned),
            Ok(planned) => plain::judge(&case, &planned),
            Err(_) if case.is_defect() && defects::is_wrong_refusal(error) => bail!("refused, as nodeadm wrongly does"),
            Err(problem) => judge_refusal(error, &problem.message),
        };
    }
    let planned = planned?;
    let mut expected = Outcome::recorded(&case)?;
    if case.is_defect() {
        defects::correct(&case, &planned, &mut expected)?;
    }
    let mut differences = Differences::default();
    expected.compare(&Outcome::planned(&case, &planned)?, &mut differences);
    for (theirs, ours) in [("custom expression", "maxPodsExpression"), ("falling back to default", "maxPods is 110")] {
        differences.equal(format_args!("a warning of {ours}"), case.warned_of(theirs), planned.warns_of(ours));
    }
    ensure!(differences.0.is_empty(), "{}", differences.0.join("\n"));
    Ok(())
}

/// The wording is free, but where nodeadm names a cause, ours must be the same one.
fn judge_refusal(theirs: &str, ours: &str) -> Result<()> {
    const CAUSES: [(&str, &str); 10] = [
        ("Name is missing", "spec.cluster.name"),
        ("endpoint is missing", "spec.cluster.apiServerEndpoint"),
        ("authority is missing", "spec.cluster.certificateAuthority"),
        ("CIDR is missing", "spec.cluster.cidr"),
        ("toml:", "not valid TOML"),
        ("config template version", "need containerd 2"),
        ("no kind \"", "expected"),
        ("invalid media parameter", "Content-Type"),
        ("unexpected EOF", "part "),
        ("ipv6s", "IPv6 address"),
    ];
    for (_, cause) in CAUSES.iter().filter(|(sign, _)| theirs.contains(sign)) {
        ensure!(ours.contains(cause), "nodeadm says {theirs:?}, but nodeupd says {ours:?}");
    }
    Ok(())
}

fn compare_limits(table: &Path) -> Result<()> {
    for line in fs::read_to_string(table)?.lines() {
        let row: Value = serde_json::from_str(line)?;
        let number = |key: &str| row[key].as_u64().and_then(|number| number.try_into().ok()).context(key.to_owned());
        let (interfaces, addresses_per_interface) = (number("defaultMaxENIs")?, number("ipv4AddressesPerInterface")?);
        let found = limits::built_in(row["instanceType"].as_str().context("instanceType")?);
        ensure!(found == Some(AddressLimits { interfaces, addresses_per_interface }), "{line}: found {found:?}");
    }
    Ok(())
}

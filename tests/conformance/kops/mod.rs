//! The kops cases: nodeupd's plan must hold all that nodeup did, and nothing else.

mod case;
mod certificates;
mod effects;
mod expected;
mod files;
mod mutations;
mod planned;
mod services;
mod system;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use case::Case;
use expected::Expected;
use libtest_mimic::{Failed, Trial};
use nodeupd::plan::{Id, Kind, Resource};
use nodeupd::problem::{Code, Problem};
use planned::{Archives, Planned};
use serde_json::Value;

use crate::diff::Differences;

pub fn trials(cases: &[PathBuf]) -> Vec<Trial> {
    let trial = |case: &PathBuf| {
        let folder = case.clone();
        Trial::test(format!("kops/{}", crate::name(case)), move || run(&folder).map_err(failed))
    };
    cases.iter().map(trial).chain(mutations::trials(cases)).collect()
}

fn failed(error: anyhow::Error) -> Failed {
    format!("{error:#}").into()
}

fn run(folder: &Path) -> Result<()> {
    let (case, expected) = (Case::read(folder)?, Expected::read(folder).context("expected.yaml")?);
    let outcome = case.gather().and_then(|inputs| Ok((inputs.plan()?, inputs)));
    let (plan, inputs) = match (outcome, &expected.error) {
        (Err(problem), Some(error)) => return check_refusal(&problem, error),
        (Err(problem), None) => bail!("refused as {}: {problem}", problem.code),
        (Ok((plan, _)), Some(error)) => {
            // What an archive holds is known only once it has arrived, so that refusal comes when applying.
            let lacks_member = Planned::new(plan.resources(), &archives(folder)?).is_err();
            ensure!(lacks_member, "planned, but kops refuses this input: {error}");
            return Ok(());
        }
        (Ok(planned), None) => planned,
    };
    ensure!(inputs.plan().as_ref() == Ok(&plan), "planning again gives another plan");
    let differences = differences(&case, &inputs, &expected, plan.resources())?;
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

fn check_refusal(problem: &Problem, error: &str) -> Result<()> {
    let codes: &[Code] = match error {
        _ if error.contains("config hash mismatch") => &[Code::ConfigHashMismatch],
        _ if error.contains("determining OS distribution") => &[Code::DistributionUnsupported],
        _ if error.contains("unable to locate asset") => &[Code::AssetMissing],
        _ => &[
            Code::AssetMissing,
            Code::CertificateFailed,
            Code::ConfigInvalid,
            Code::ConfigMissing,
            Code::ConfigUnsupported,
            Code::DistributionUnsupported,
            Code::FactsUnavailable,
            Code::PlanConflict,
            Code::StoreObjectMissing,
        ],
    };
    ensure!(codes.contains(&problem.code), "refused as {} ({problem}), but kops says: {error}", problem.code);
    ensure!(!problem.message.trim().is_empty(), "refused without a cause");
    Ok(())
}

fn archives(folder: &Path) -> Result<Archives> {
    let mut facts: Value = serde_json::from_slice(&fs::read(folder.join("facts.json"))?)?;
    Ok(serde_json::from_value::<Option<_>>(facts["archives"].take())?.unwrap_or_default())
}

/// One case's inputs, its expected result and a plan.
struct Comparison<'a> {
    case: &'a Case,
    inputs: &'a case::Gathered,
    /// The node config, as plain data.
    config: Value,
    expected: &'a Expected,
    planned: Planned<'a>,
}

/// The resources that an entry of the case has accounted for, in a section that does not list them all.
type Matched = Vec<Id>;

fn differences(case: &Case, inputs: &case::Gathered, expected: &Expected, plan: &[Resource]) -> Result<Vec<String>> {
    let (config, planned) = (serde_saphyr::from_slice(&case.config)?, Planned::new(plan, &archives(&case.folder)?)?);
    let comparison = Comparison { case, inputs, config, expected, planned };
    let (mut found, mut matched) = (Differences::default(), Matched::new());
    files::compare(&comparison, &mut found)?;
    services::compare(&comparison, &mut found, &mut matched)?;
    effects::compare(&comparison, &mut found, &mut matched)?;
    certificates::compare(&comparison, &mut found)?;
    system::compare(&comparison, &mut found, &matched)?;
    for resource in plan.iter().filter(|resource| !matched.contains(&resource.id)) {
        let is_extra = resource.id.kind == Kind::Sysctl || (resource.id.kind == Kind::Unit && !resource.extra);
        found.require(!is_extra, &resource.id, "extra");
    }
    Ok(found.0)
}

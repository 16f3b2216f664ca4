//! The kops cases: nodeupd's plan must hold all that nodeup did, and nothing else.

mod case;
mod certificates;
mod effects;
mod expected;
mod files;
mod mutations;
mod planned;
mod refusals;
mod services;
mod system;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use case::Case;
use expected::Expected;
use libtest_mimic::{Failed, Trial};
use nodeupd::plan::{Id, Kind, Resource};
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
        (Err(problem), Some(error)) => return refusals::check(&case, &problem, error),
        (Err(problem), None) => bail!("refused as {}: {problem}", problem.code),
        (Ok((plan, _)), Some(error)) => {
            // What an archive holds is known only once it has arrived, so that refusal comes when applying.
            return refusals::check_late(Planned::new(plan.resources(), &archives(folder)?).err(), error);
        }
        (Ok(planned), None) => planned,
    };
    ensure!(inputs.plan().as_ref() == Ok(&plan), "planning again gives another plan");
    let differences = differences(&case, &inputs, &expected, plan.resources())?;
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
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

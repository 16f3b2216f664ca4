//! `nodeupd identify`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;

use super::{Output, process};
use crate::cloud::aws::{self, Aws};
use crate::fetch::http::Http;
use crate::fleet::identity::{Identifier, Identity, ProviderId};
use crate::problem::Result;
use crate::report::status::Finding;
use crate::report::style::printable;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Node's spec.providerID: aws:///ZONE/INSTANCE
    provider_id: String,
    /// The AWS region [default: AWS_REGION, or else this instance's, or else the zone's]
    #[arg(long, value_parser = aws::parse_region)]
    region: Option<String>,
    /// How to print it
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    problems: &'a [Finding],
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let id = ProviderId::parse(&arguments.provider_id)?;
    process::adopt_unit_environment();
    let of_zone = || id.region().filter(|_| !aws::is_evident()).map(String::from);
    let region = arguments.region.clone().or_else(aws::configured_region).or_else(of_zone);
    let identity = process::block_on(async {
        let aws = Aws::in_region(Http::new(), region);
        let ids = std::slice::from_ref(&id.instance);
        Identifier::new(&aws, false).identify(ids, Instant::now()).await?.get(&id.instance)
    })?;
    let problems: Vec<_> = identity.skipped.iter().cloned().map(Finding::warning).collect();
    match arguments.output {
        Output::Json => super::print_json(&Shown { identity: &identity, problems: &problems })?,
        Output::Text => super::print(|out, _| write(out, &identity))?,
    }
    super::print_findings(&problems);
    Ok(ExitCode::SUCCESS)
}

fn write(out: &mut impl Write, identity: &Identity) -> io::Result<()> {
    let rows: [(_, Vec<_>); 5] = [
        ("Instance", vec![identity.instance_id.to_string()]),
        ("Group", identity.group.iter().map(ToString::to_string).collect()),
        ("Labels", identity.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
        ("Names", identity.names.clone()),
        ("Addresses", identity.addresses.iter().map(ToString::to_string).collect()),
    ];
    for (title, values) in rows {
        let lines = if values.is_empty() { "none".to_owned() } else { values.join("\n           ") };
        writeln!(out, "{title:<11}{}", printable(&lines))?;
    }
    Ok(())
}

//! `--install-systemd-unit`: leaves the daemon installed and starting, and does not wait for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::flags::Flags;
use crate::cli::absolute_source;
use crate::cli::install::{Installation, own_path};
use crate::input::env_file;
use crate::node;
use crate::problem::{Code, OrProblem, Result};
use crate::settings;

pub const ENVIRONMENT_FILE: &str = "/etc/sysconfig/kops-configuration";
const MARK: &str = "# Written by nodeup --install-systemd-unit.\n";

/// kops' user data exports the first of these for the node program. The rest say where the clouds are.
const VARIABLES: [&str; 8] = [
    "AWS_REGION",
    "AZURE_STORAGE_ACCOUNT",
    "DIGITALOCEAN_ACCESS_TOKEN",
    "GOSSIP_DNS_CONN_LIMIT",
    "HCLOUD_TOKEN",
    "KOPS_OS_TLS_INSECURE_SKIP_VERIFY",
    "OSS_REGION",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
];
const VARIABLE_PREFIXES: [&str; 5] = ["OS_", "S3_", "SCW_", "AWS_ENDPOINT_URL", "NODEUPD_"];

pub async fn install(flags: &Flags) -> Result<()> {
    let files = vec![
        (PathBuf::from(ENVIRONMENT_FILE), environment()?, 0o600),
        (Path::new(settings::DROP_INS).join("10-nodeup.toml"), drop_in(flags)?, 0o600),
    ];
    let mut folder = own_path()?;
    folder.pop();
    Installation { folder: &folder, mark: MARK, files }.carry_out().await.map(drop)
}

/// Added to what the file holds, so that running this by hand does not lose the credentials from user data.
fn environment() -> Result<String> {
    let mut variables: BTreeMap<_, _> = env_file::parse(&fs::read_to_string(ENVIRONMENT_FILE).unwrap_or_default());
    let is_wanted =
        |name: &str| VARIABLES.contains(&name) || VARIABLE_PREFIXES.iter().any(|start| name.starts_with(start));
    let set = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    variables.extend(set.filter(|(name, value)| is_wanted(name) && !value.is_empty()));
    node::env::render(variables)
}

fn drop_in(flags: &Flags) -> Result<String> {
    let mut kops = toml::Table::new();
    kops.insert("conf".to_owned(), absolute_source(&flags.conf)?.into());
    if let Some(cache) = &flags.cache {
        let cache = std::path::absolute(cache).or_problem(Code::SettingsInvalid, "--cache")?;
        kops.insert("cache".to_owned(), cache.display().to_string().into());
    }
    Ok(format!("{MARK}[kops]\n{kops}"))
}

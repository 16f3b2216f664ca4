//! `--install-systemd-unit`: leaves the daemon installed and starting, and does not wait for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::flags::Flags;
use crate::cli::absolute_source;
use crate::daemon::takeover::{self, OWN_UNIT};
use crate::host::systemd::{Job, Systemd};
use crate::host::{env_file, files};
use crate::node;
use crate::problem::{Code, OrProblem, Result};
use crate::settings;

pub const ENVIRONMENT_FILE: &str = "/etc/sysconfig/kops-configuration";
const PACKAGED_PROGRAM: &str = "/usr/bin/nodeupd";
/// The packages' scripts know by this line which units theirs are to replace.
const MARK: &str = "# Written by nodeup --install-systemd-unit.\n";
const UNITS: [(&str, &str); 2] = [
    (OWN_UNIT, include_str!("../../../units/nodeupd.service")),
    ("nodeupd-wait.service", include_str!("../../../units/nodeupd-wait.service")),
];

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
    // All that can be refused is rendered before anything is written.
    let mut wanted = vec![
        (PathBuf::from(ENVIRONMENT_FILE), environment()?, 0o600),
        (Path::new(settings::DROP_INS).join("10-nodeup.toml"), drop_in(flags)?, 0o600),
    ];
    let own_path = env::current_exe().or_problem(Code::FileFailed, "this program's path")?;
    let program = (!is_packaged()).then(|| own_path.with_file_name("nodeupd"));
    if let Some(program) = &program {
        let command = node::unit::command([program.to_string_lossy()])?;
        let unit = |(name, text): (&str, &str)| {
            (
                Path::new("/etc/systemd/system").join(name),
                MARK.to_owned() + &text.replace(PACKAGED_PROGRAM, &command),
                0o644,
            )
        };
        wanted.extend(UNITS.map(unit));
    }
    let systemd = Systemd::connect().await?;

    let mut changed = program.as_deref().map_or(Ok(false), |program| install_program(&own_path, program))?;
    for (path, text, mode) in wanted {
        if !fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            files::write(&path, text.as_bytes(), mode)?;
            changed = true;
        }
    }
    takeover::retire_nodeup().await?;
    let unit = OWN_UNIT.into();
    systemd.enable(&unit).await?;
    systemd.reload().await?;
    systemd.queue(if changed { Job::Restart } else { Job::Start }, &unit).await
}

fn is_packaged() -> bool {
    let has_unit = |folder: &&str| Path::new(folder).join(OWN_UNIT).exists();
    Path::new(PACKAGED_PROGRAM).exists() && ["/usr/lib/systemd/system", "/lib/systemd/system"].iter().any(has_unit)
}

/// The daemon needs a name of its own: as `nodeup` it has nodeup's command line, and user data may delete it.
fn install_program(own_path: &Path, program: &Path) -> Result<bool> {
    let changed = !program.exists() || files::digest(program)? != files::digest(own_path)?;
    if changed {
        // A copy: the running daemon would keep a hard link's other name from being overwritten.
        files::write(program, &fs::read(own_path).or_problem(Code::FileFailed, own_path.display())?, 0o755)?;
    }
    let on_path = Path::new("/usr/local/bin/nodeupd");
    if fs::symlink_metadata(on_path).is_err() {
        // It is only a convenience, and /usr is read-only on Flatcar and Container-Optimized OS.
        files::link(on_path, program).ok();
    }
    Ok(changed)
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

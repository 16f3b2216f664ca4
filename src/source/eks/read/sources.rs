//! Where NodeConfigs are found: in user data, files and folders.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Input;
use crate::cloud::{Cloud, Provider, aws};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::settings::Settings;
use crate::source::Clients;

pub const DROP_INS: &str = "/etc/eks/nodeadm.d";
const USER_DATA: &str = "imds://user-data";

/// The folders in which a change may mean a new config.
pub fn watched() -> Vec<PathBuf> {
    vec![DROP_INS.into()]
}

/// The configured sources, or else user data and the drop-ins. Asks for user data only where something names AWS.
pub async fn discover(clients: &Clients, settings: &Settings) -> Result<Option<Input>> {
    if !settings.eks.sources.is_empty() {
        return Input::read(clients, &settings.eks.sources).await;
    }
    let on_aws = match settings.cloud() {
        Some(provider) => provider == Provider::Aws,
        None => aws::is_evident() || !config_files(DROP_INS.as_ref())?.is_empty(),
    };
    if on_aws { Input::read(clients, &[USER_DATA.to_owned(), format!("file://{DROP_INS}")]).await } else { Ok(None) }
}

impl Input {
    /// Each source is `imds://user-data` or `file://PATH`. `None` if none of them has a NodeConfig.
    pub async fn read(clients: &Clients, sources: &[String]) -> Result<Option<Self>> {
        let mut input = Self::default();
        for source in sources {
            if let Some(path) = source.strip_prefix("file://") {
                input.extend(Self::from_path(path.as_ref())?);
            } else if !source.starts_with("imds://") {
                let cause = format!("{source:?} is neither {USER_DATA} nor file://PATH");
                return Err(Problem::new(Code::SettingsInvalid, cause));
            } else if let Some(bytes) = clients.aws.user_data().await? {
                input.extend(Self::from_user_data(bytes.expose())?);
            }
        }
        Ok(Some(input).filter(|input| !input.is_empty()))
    }

    /// A file, or the files of a folder.
    pub fn from_path(path: &Path) -> Result<Self> {
        // A stock image does not have the usual folder.
        let files = if path.is_dir() || path == Path::new(DROP_INS) { config_files(path)? } else { vec![path.into()] };
        let mut input = Self::default();
        for file in files {
            input.extend(Self::given(&file.display().to_string(), &read(&file)?)?);
        }
        Ok(input)
    }
}

/// In byte order of their names.
fn config_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries: Vec<_> = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        result => result.and_then(Iterator::collect).or_problem(Code::ConfigMissing, folder.display())?,
    };
    let is_config = |path: &PathBuf| {
        let name = path.to_string_lossy().to_lowercase();
        [".yaml", ".yml", ".json"].iter().any(|suffix| name.ends_with(suffix)) && !path.is_dir()
    };
    let mut files: Vec<_> = entries.iter().map(fs::DirEntry::path).filter(is_config).collect();
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    crate::input::read_unattended(path).map_err(|error| {
        let code = if error.kind() == io::ErrorKind::FileTooLarge { Code::ConfigInvalid } else { Code::ConfigMissing };
        Problem::new(code, error.to_string()).at(path.display())
    })
}

//! Who kubelet is to the API server: by a token join's config, or by its kubeconfigs as they are on disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::Url;

use super::Expected;
use crate::host::program::Program;
use crate::pki::{self, Credential};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;

const PLUGIN_LIMIT: Duration = Duration::from_secs(20);

pub struct Applicant {
    pub server: Url,
    /// PEM.
    pub ca: String,
    pub proof: Proof,
    pub node_name: String,
    pub labels: BTreeMap<String, String>,
    /// kubelet's environment, which says what proxy it uses. If `None`, this process's stands in.
    pub variables: Option<BTreeMap<String, String>>,
}

pub enum Proof {
    Certificate(Credential),
    Token(Secret<String>),
    /// A token that is only good for getting a certificate.
    Bootstrap(Secret<String>),
}

impl Applicant {
    pub fn expected(expected: &Expected) -> Result<Self> {
        let Expected { server, ca, token, node_name, labels, .. } = expected.clone();
        let path = super::certificate_file(expected);
        let proof = match credential(&[&fs::read(&path).unwrap_or_default()], &path, &node_name) {
            Ok(Some(credential)) => Proof::Certificate(credential),
            Err(problem) if problem.code != Code::CertificateExpired => return Err(problem),
            _ => Proof::Bootstrap(token),
        };
        Ok(Self { server, ca, proof, node_name, labels, variables: None })
    }

    /// Like kubelet, falls back on the bootstrap kubeconfig while the other has nothing valid. Runs any exec plugin.
    pub async fn read(kubeconfig: &Path, bootstrap: Option<&Path>, node_name: &str) -> Result<Self> {
        match (Self::read_one(kubeconfig, node_name).await, bootstrap) {
            (Err(problem), Some(bootstrap)) if problem.code != Code::NotRegistered => {
                let mut applicant = Self::read_one(bootstrap, node_name).await?;
                if let Proof::Token(token) = applicant.proof {
                    applicant.proof = Proof::Bootstrap(token);
                }
                Ok(applicant)
            }
            (read, _) => read,
        }
    }

    async fn read_one(path: &Path, node_name: &str) -> Result<Self> {
        let config = Kubeconfig::read(path)?;
        let ca = String::from_utf8_lossy(&config.data(&config.cluster, "certificate-authority")).into_owned();
        if ca.is_empty() || config.cluster.get("tls-server-name").or(config.cluster.get("proxy-url")).is_some() {
            return Err(config.unsupported());
        }
        let (server, proof) = (config.server()?, config.proof(node_name).await?);
        Ok(Self { server, ca, proof, node_name: node_name.to_owned(), labels: BTreeMap::new(), variables: None })
    }

    pub fn is_bootstrapping(&self) -> bool {
        matches!(self.proof, Proof::Bootstrap(_))
    }
}

/// The API server that a kubeconfig names.
pub fn server_in(kubeconfig: &Path) -> Option<Url> {
    Kubeconfig::read(kubeconfig).ok()?.server().ok()
}

/// kubelet's client certificate, if these files have one.
fn credential(files: &[&[u8]], place: &Path, node_name: &str) -> Result<Option<Credential>> {
    let found = pki::scan(files).into_iter().map(|found| (pki::expiry(&found.certificate), found));
    let Some((Some(end), credential)) = found.max_by_key(|(end, _)| *end) else { return Ok(None) };
    if end <= SystemTime::now() {
        let cause = format!("kubelet's client certificate ran out on {}", httpdate::fmt_http_date(end));
        return Err(Problem::new(Code::CertificateExpired, cause).at(place.display()));
    }
    let name = pki::certificates(&credential.certificate).first().and_then(|der| pki::common_name(der));
    let (name, wanted) = (name.unwrap_or_default(), format!("system:node:{node_name}"));
    if name != wanted {
        let cause = format!("is for {name:?}, not {wanted:?}: remove it and kubelet's kubeconfig, and restart kubelet");
        return Err(Problem::new(Code::NotRegistered, cause).at(place.display()));
    }
    Ok(Some(credential))
}

/// The current context's cluster and user.
struct Kubeconfig {
    path: PathBuf,
    cluster: Value,
    user: Value,
}

impl Kubeconfig {
    fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).or_problem(Code::FileFailed, path.display())?;
        // The parser's own message quotes the text, which may hold a key.
        let invalid = |_| Problem::new(Code::FileFailed, "is not a valid kubeconfig").at(path.display());
        let all: Value = serde_saphyr::from_str(&text).map_err(invalid)?;
        let named = |kind: &str, name: Option<&Value>| {
            let entries = all.get(format!("{kind}s"))?.as_array()?;
            entries.iter().find(|entry| entry.get("name") == name)?.get(kind).cloned()
        };
        let context = named("context", all.get("current-context")).unwrap_or_default();
        let [cluster, user] = ["cluster", "user"].map(|kind| named(kind, context.get(kind)).unwrap_or_default());
        Ok(Self { path: path.to_owned(), cluster, user })
    }

    fn server(&self) -> Result<Url> {
        text(&self.cluster, "server").and_then(|server| server.parse().ok()).ok_or_else(|| self.unsupported())
    }

    fn unsupported(&self) -> Problem {
        Problem::new(Code::ConfigUnsupported, "nodeupd cannot use this kind of kubeconfig").at(self.path.display())
    }

    /// What is embedded under this key, or else in the file that it names. Empty if there is neither.
    fn data(&self, section: &Value, key: &str) -> Vec<u8> {
        let embedded = text(section, &format!("{key}-data")).and_then(|data| BASE64_STANDARD.decode(data.trim()).ok());
        embedded.or_else(|| fs::read(self.path.parent()?.join(text(section, key)?)).ok()).unwrap_or_default()
    }

    async fn proof(&self, node_name: &str) -> Result<Proof> {
        let [certificate, key] = ["client-certificate", "client-key"].map(|key| self.data(&self.user, key));
        let place = text(&self.user, "client-certificate").map_or(self.path.as_path(), Path::new);
        if let Some(credential) = credential(&[&certificate, &key], place, node_name)? {
            return Ok(Proof::Certificate(credential));
        }
        let token = match (text(&self.user, "token"), self.user.get("exec")) {
            (Some(token), _) => token.to_owned(),
            (None, Some(plugin)) if plugin.is_object() => token_from(plugin).await?,
            _ => return Err(self.unsupported()),
        };
        Ok(Proof::Token(Secret::new(token)))
    }
}

fn text<'a>(section: &'a Value, key: &str) -> Option<&'a str> {
    section.get(key)?.as_str().filter(|text| !text.is_empty())
}

async fn token_from(plugin: &Value) -> Result<String> {
    let list = |key| plugin.get(key).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default();
    let command = text(plugin, "command").unwrap_or_default();
    let request = json!({"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": {}});
    let mut program = Program::new(Code::CredentialsUnavailable, command)
        .args(list("args").iter().filter_map(Value::as_str))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .limit(PLUGIN_LIMIT);
    for variable in list("env") {
        if let Some(name) = text(variable, "name") {
            program = program.env(name, text(variable, "value").unwrap_or_default());
        }
    }
    // A plugin that printed its token and then failed or hung must not have it quoted.
    let without_token = |mut problem: Problem| {
        problem.message.truncate(problem.message.find(['{', '"']).unwrap_or(usize::MAX));
        problem.at("kubelet's credential plugin")
    };
    let output = program.run().await.map_err(without_token)?;
    // Its warnings come in the same stream.
    let json = output.find('{').and_then(|start| output.get(start..=output.rfind('}')?)).unwrap_or_default();
    let reply: Value = serde_json::from_str(json).unwrap_or_default();
    let token = reply.pointer("/status/token").and_then(Value::as_str).map(str::to_owned);
    token.ok_or_else(|| Problem::new(Code::ConfigUnsupported, "gave no token").at(command))
}

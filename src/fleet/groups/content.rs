//! What can be published: a file that `check` accepts, or a group's config in a kops state store.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::check::{self, Format};
use crate::digest::Digest;
use crate::fetch::store::{Location, Stores};
use crate::fleet::objects::{Base, GroupName, Revision};
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::secret::Secret;
use crate::settings;
use crate::source::kops::snapshot::Document;

const WORKERS: &str = "node";
const REGISTRY_LOGINS: &str = "dockerconfig";
/// The first two could put a node beyond the reach of a revert. The source is chosen before a revision is read.
const NODES_OWN: [(&str, &str); 4] = [
    ("/fleet", "[fleet]"),
    ("/daemon/report_only", "daemon.report_only"),
    ("/daemon/source", "daemon.source"),
    ("/kops/conf", "kops.conf"),
];

/// One of a revision's two parts.
pub struct Content {
    /// Where it came from, for people.
    pub origin: String,
    part: Part,
}

enum Part {
    Base(Base),
    /// An empty file takes the settings out.
    Settings(Option<Secret<String>>),
}

/// A group's config in a state store, not yet judged.
#[derive(Clone, PartialEq)]
pub struct Found {
    origin: String,
    bytes: Vec<u8>,
    secrets: Option<BTreeMap<String, Secret<String>>>,
}

impl Content {
    /// With `check`'s findings. There is no content if any of them is an error.
    pub fn judge(origin: &str, bytes: &[u8]) -> (Option<Self>, Vec<Finding>) {
        let verdict = check::check(origin, bytes);
        let (format, mut findings) = (verdict.format.filter(|_| verdict.is_valid()), verdict.findings);
        match format.map(|format| Part::of(format, origin, bytes)).transpose() {
            Ok(part) => (part.map(|part| Self { origin: origin.to_owned(), part }), findings),
            Err(problem) => {
                findings.push(Finding::error(problem));
                (None, findings)
            }
        }
    }

    /// Its `NodeupConfigHash`, if it is a kops config.
    pub fn pin(&self) -> Option<&str> {
        if let Part::Base(Base::Kops { pin, .. }) = &self.part { Some(pin) } else { None }
    }

    /// The earlier revision with this part in place of its own.
    pub fn over(&self, earlier: Revision) -> Revision {
        match (&self.part, earlier.base) {
            (Part::Settings(settings), base) => Revision { base, settings: settings.clone() },
            (Part::Base(Base::Kops { config, pin, secrets: None }), Some(Base::Kops { secrets, .. })) => {
                let base = Base::Kops { config: config.clone(), pin: pin.clone(), secrets };
                Revision { base: Some(base), settings: earlier.settings }
            }
            (Part::Base(base), _) => Revision { base: Some(base.clone()), settings: earlier.settings },
        }
    }
}

impl Part {
    fn of(format: Format, origin: &str, bytes: &[u8]) -> Result<Self> {
        let text = Document::new(origin, bytes.to_vec())?.text;
        let refused = |cause: String| Err(Problem::new(Code::InputInvalid, cause).at(origin));
        match format {
            Format::KopsNodeConfig => {
                let pin = BASE64_STANDARD.encode(Digest::of(text.expose()).as_bytes());
                Ok(Self::Base(Base::Kops { config: text, pin, secrets: None }))
            }
            Format::EksNodeConfig => Ok(Self::Base(Base::Eks { config: text })),
            Format::Settings => {
                let outline = settings::outline(origin, text.expose())?;
                let values = outline.to_value();
                match NODES_OWN.iter().find(|(pointer, _)| values.pointer(pointer).is_some()) {
                    Some((_, key)) => refused(format!("{key} is each node's own choice, and cannot be published")),
                    None => Ok(Self::Settings((!outline.entries().is_empty()).then_some(text))),
                }
            }
            other => refused(format!(
                "this is a valid {other}, but only nodeupconfig.yaml, a NodeConfig or TOML can be published"
            )),
        }
    }
}

impl Found {
    /// `store` is the cluster's `ConfigBase`. `None` if it has no instance group of this name.
    pub async fn in_store(stores: &Stores, store: &str, group: &GroupName) -> Result<Option<Self>> {
        let locate = |path: &str| Location::parse(&format!("{}/{path}", store.trim_end_matches('/')));
        for role in [WORKERS, "control-plane", "apiserver"] {
            let location = locate(&format!("igconfig/{role}/{group}/nodeupconfig.yaml"))?;
            let Some(bytes) = stores.read(&location).await? else { continue };
            // The other roles read the store themselves.
            let secrets = match role == WORKERS {
                true => registry_logins(stores, &locate(&format!("secrets/{REGISTRY_LOGINS}"))?).await?,
                false => None,
            };
            return Ok(Some(Self { origin: location.to_string(), bytes, secrets }));
        }
        Ok(None)
    }

    pub fn judge(&self) -> (Option<Content>, Vec<Finding>) {
        let (mut content, findings) = Content::judge(&self.origin, &self.bytes);
        if let Some(Content { part: Part::Base(Base::Kops { secrets, .. }), .. }) = &mut content {
            secrets.clone_from(&self.secrets);
        }
        (content, findings)
    }
}

/// All that kops-controller sends a worker along with its config. `None` if we may not read it.
async fn registry_logins(stores: &Stores, location: &Location) -> Result<Option<BTreeMap<String, Secret<String>>>> {
    #[derive(Deserialize)]
    struct Stored {
        #[serde(alias = "Data")]
        data: String,
    }
    let decode = |bytes: &[u8]| {
        let stored: Stored = serde_json::from_slice(bytes).ok()?;
        String::from_utf8(BASE64_STANDARD.decode(stored.data).ok()?).ok()
    };
    match stores.read(location).await {
        Err(problem) if problem.code == Code::StoreDenied => Ok(None),
        Err(problem) => Err(problem),
        Ok(None) => Ok(Some(BTreeMap::new())),
        Ok(Some(bytes)) => match decode(&bytes) {
            Some(text) => Ok(Some([(REGISTRY_LOGINS.to_owned(), Secret::new(text))].into())),
            None => Err(Problem::new(Code::ConfigInvalid, "not JSON with text in Data, as base64").at(location)),
        },
    }
}

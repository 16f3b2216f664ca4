//! nodeupd's own TOML, which describes a whole node or is laid over any other source's plan.

mod downloads;
mod facts;
mod overlay;
mod supplies;
mod whole;

use serde::{Deserialize, Serialize};

pub(super) use self::supplies::add_supplies;
use super::Clients;
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::facts::{Facts, OsRelease};
use crate::input;
use crate::node::admission::Expected;
use crate::node::programs::Programs;
use crate::plan::{Builder, Plan};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;
use crate::settings::placeholders::Fact;
use crate::settings::tree::Tree;
use crate::settings::values::Certificates;
use crate::settings::{Document, Settings};

/// All that planning needs, so that the node can be planned after its settings have changed or become invalid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// With the facts still to be filled in.
    description: Secret<Tree>,
    /// What `cluster.ca_file` held.
    ca: Option<String>,
    provider: Option<Provider>,
    /// Only those that the description needs.
    pub facts: Facts,
    warnings: Vec<Problem>,
}

impl Snapshot {
    /// Asks the cloud only if a value uses one of its facts. If it does not answer, its earlier answers will do.
    pub async fn load(
        clients: &Clients,
        settings: &Settings,
        provider: Provider,
        saved: Option<&Self>,
    ) -> Result<Self> {
        let description = settings.description();
        if description.is_empty() {
            return Ok(Self::default());
        }
        let used = facts::needed(&description);
        let saved = saved.filter(|saved| saved.provider == Some(provider));
        let cloud = clients.cloud(provider, settings);
        let facts = facts::gather(&*cloud, provider, &used, saved.map(|saved| &saved.facts)).await?;
        Self::new(settings, provider, facts).on_this_machine()?.with_ca()
    }

    pub fn offline(settings: &Settings, facts: Facts) -> Result<Self> {
        if settings.description().is_empty() {
            return Ok(Self::default());
        }
        Self::new(settings, settings.cloud().unwrap_or_else(|| facts::provider_of(&facts)), facts).with_ca()
    }

    fn new(settings: &Settings, provider: Provider, facts: Facts) -> Self {
        let (description, warnings) = (Secret::new(settings.description()), settings.warnings.clone());
        Self { description, ca: None, provider: Some(provider), facts, warnings }
    }

    fn with_ca(self) -> Result<Self> {
        let Some(path) = self.document()?.cluster.ca_file else { return Ok(self) };
        let place = format!("cluster.ca_file: {}", path.as_str());
        let given = self.facts.files.get(std::path::Path::new(path.as_str())).cloned();
        let read = || input::read_unattended(path.as_str().as_ref());
        let bytes = given.map_or_else(read, |text| Ok(text.into_bytes())).or_problem(Code::ConfigMissing, &place)?;
        let text = input::decode(&bytes).map_err(|problem| problem.at(&place))?;
        let ca = text.parse::<Certificates>().map_err(|cause| Problem::new(Code::ConfigInvalid, cause).at(place))?;
        Ok(Self { ca: Some(String::clone(&ca)), ..self })
    }

    /// Whether the settings say nothing about the node.
    pub fn is_empty(&self) -> bool {
        self.description.expose().is_empty()
    }

    /// Comments, the order of keys and the split into files make no difference, and neither do facts.
    pub fn config_hash(&self) -> Digest {
        Digest::of(serde_json::json!([self.description, self.ca]).to_string())
    }

    /// A copy with this machine's own facts as they are now.
    pub fn on_this_machine(&self) -> Result<Self> {
        if self.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { facts: facts::with_local(self.facts.clone())?, ..self.clone() })
    }

    fn document(&self) -> Result<Document> {
        let values = facts::values(self.provider.unwrap_or(Provider::Metal), &self.facts)?;
        Document::read(self.description.expose(), &values).map_err(|problem| problem.at("settings"))
    }

    pub fn programs(&self) -> Result<Programs> {
        downloads::programs(&self.document()?, self.facts.arch)
    }

    /// A whole node, or else `base` with the settings laid over it.
    pub fn plan(&self, base: Option<Plan>, warming: bool) -> Result<Plan> {
        let base = match base {
            Some(base) if self.is_empty() => return Ok(base),
            base => base,
        };
        let document = self.document()?;
        let cx = Context { document: &document, facts: &self.facts, programs: &self.programs()?, warming };
        let mut plan = match base {
            Some(_) if self.description.expose().contains_key("cluster") || document.node.name.is_some() => {
                let cause = "settings: [cluster] and node.name are for a whole node, yet there is another source";
                return Err(Problem::new(Code::PlanConflict, cause));
            }
            Some(base) => Builder::from(base),
            None => whole::plan(&cx, self.ca.as_deref()).map_err(|problem| problem.at("settings"))?,
        };
        self.warnings.iter().for_each(|warning| plan.warn(warning.clone()));
        overlay::plan(&cx, &mut plan).and_then(|()| plan.finish()).map_err(|problem| problem.at("settings"))
    }

    /// The Auto Scaling group, if it is given, and the lifecycle hook.
    pub fn hook(&self) -> Option<(Option<String>, String)> {
        let aws = self.document().ok()?.aws;
        Some((aws.auto_scaling_group, aws.lifecycle_hook?))
    }

    /// What the cluster is to have let in, for a whole node.
    pub fn admission(&self) -> Option<Expected> {
        whole::admission(&self.document().ok()?, &self.facts, self.ca.as_deref()).ok()
    }
}

/// Plans a whole node, for a made-up machine. Other settings may be only a drop-in.
pub fn check(settings: &Settings) -> Result<()> {
    let document = with_samples(settings)?;
    let os_release = OsRelease { id: Fact::Os.sample().to_owned(), version_id: Fact::OsVersion.sample().to_owned() };
    let (hostname, arch) = (Fact::Hostname.sample().to_owned(), downloads::likely_arch(&document));
    let facts = Facts { arch, os_release, hostname, ..Facts::default() };
    if document.cluster.server.is_some() {
        let programs = downloads::programs(&document, facts.arch)?;
        let cx = Context { document: &document, facts: &facts, programs: &programs, warming: false };
        let mut plan = whole::plan(&cx, document.cluster.ca_file.as_ref().map(|_| ""))?;
        overlay::plan(&cx, &mut plan)?;
        plan.finish()?;
    }
    Ok(())
}

/// Which programs the settings install, and their versions, before any fact is known. Not for planning.
pub fn programs(settings: &Settings) -> Result<Programs> {
    let document = with_samples(settings)?;
    downloads::programs(&document, downloads::likely_arch(&document))
}

fn with_samples(settings: &Settings) -> Result<Document> {
    let samples = Fact::ALL.iter().map(|fact| (*fact, fact.sample().to_owned()));
    Document::read(&settings.description(), &samples.collect())
}

struct Context<'a> {
    document: &'a Document,
    facts: &'a Facts,
    programs: &'a Programs,
    warming: bool,
}

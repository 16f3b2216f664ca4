//! Fetches all that a boot config leads to: the node config, the store's objects and the facts.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::boot::{self, Assigned, Boot, Origin};
use super::planner::{self, Needs};
use super::release_choice;
use super::schema::NodeupConfig;
use super::snapshot::{Blobs, ChosenRelease, Document, Snapshot};
use crate::cloud::Cloud;
use crate::facts::{self, Facts, InstanceType, Metadata, Wanted};
use crate::fetch::store::{Location, Stores};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::Secret;
use crate::settings;
use crate::source::Clients;

pub struct Loader<'a> {
    pub clients: &'a Clients,
    pub cloud: &'a Arc<dyn Cloud>,
    pub settings: &'a settings::Kops,
    pub boot: &'a Boot,
    pub saved: Option<&'a Snapshot>,
}

pub struct Loaded {
    pub snapshot: Snapshot,
    /// Why the saved node config was used in place of a new one.
    pub kept_because: Option<Problem>,
}

impl Loader<'_> {
    /// Reads, and changes nothing anywhere.
    pub async fn load(&self) -> Result<Loaded> {
        let (fetched, metadata, user_data) = tokio::join!(self.node_config(), self.cloud.metadata(), self.user_data());
        let ((document, node_secrets), kept) = match fetched {
            Ok(fetched) => (fetched, None),
            Err(problem) => {
                let (saved, reason) = self.saved_in_place_of(problem)?;
                ((saved.config.clone(), saved.node_secrets.clone()), Some((saved, reason)))
            }
        };
        let (config, _) = document.as_node_config()?;
        let release = self.release(user_data, &config);
        let needs = planner::needs(&self.boot.config, &config, release.release);
        let objects = async {
            match &kept {
                // The store's objects have moved on together with the document.
                Some((saved, _)) => Ok(saved.objects.clone()),
                None => read_objects(&self.clients.stores, &needs, Location::parse).await,
            }
        };
        let (objects, facts) = tokio::try_join!(objects, self.facts(metadata?, &needs.facts, &config))?;
        let facts = Facts { kops_version: Some(release.release.to_string()), ..facts };
        let snapshot =
            Snapshot { boot: self.boot.document.clone(), config: document, objects, node_secrets, facts, release };
        Ok(Loaded { snapshot, kept_because: kept.map(|(_, reason)| reason) })
    }

    fn is_pinned(&self) -> bool {
        self.boot.is_pinned() && !self.settings.follow_store
    }

    async fn node_config(&self) -> Result<(Document, Blobs)> {
        if let Some(Assigned { config, secrets }) = &self.boot.assigned {
            let secrets = secrets.as_ref().or(self.saved.map(|saved| &saved.node_secrets));
            return Ok((config.clone(), secrets.cloned().unwrap_or_default()));
        }
        let (document, secrets) = match self.boot.origin()? {
            Origin::Store(location) => (boot::read_document(&self.clients.stores, &location).await?, Blobs::new()),
            Origin::Controller(servers) => {
                let client = boot::controller_client(&self.boot.config, self.cloud.clone(), None);
                let reply = client.config(&servers).await?;
                (Document::new("the config from kops-controller", reply.text.into_bytes())?, reply.secrets)
            }
        };
        if self.is_pinned() {
            self.boot.config.verify(&document.bytes()).map_err(|problem| problem.at(&document.origin))?;
        }
        Ok((document, secrets))
    }

    /// The saved config will do if it is the pinned one, or if nothing suggests that there is another.
    fn saved_in_place_of(&self, problem: Problem) -> Result<(&Snapshot, Problem)> {
        let will_do = |saved: &&Snapshot| match self.is_pinned() {
            true => self.boot.config.verify(&saved.config.bytes()).is_ok(),
            false => saved.boot == self.boot.document && problem.code.is_outage(),
        };
        match self.saved.filter(will_do) {
            None => Err(problem),
            Some(saved) if problem.code == Code::ConfigHashMismatch => {
                Ok((saved, Problem { code: Code::ConfigUpdateAvailable, ..problem }))
            }
            Some(saved) => Ok((saved, problem)),
        }
    }

    async fn user_data(&self) -> Result<Option<Secret<Vec<u8>>>> {
        if self.settings.release.is_some() { Ok(None) } else { self.cloud.user_data().await }
    }

    /// User data that cannot be read must neither stop a join nor change a running node's release.
    fn release(&self, user_data: Result<Option<Secret<Vec<u8>>>>, config: &NodeupConfig) -> ChosenRelease {
        match (self.settings.release, user_data, self.saved) {
            (Some(release), ..) => release_choice::from_setting(release),
            (None, Err(_), Some(saved)) => saved.release.clone(),
            (None, user_data, _) => {
                release_choice::choose(user_data.ok().flatten().as_ref().map(|data| &data.expose()[..]), config)
            }
        }
    }

    async fn facts(&self, metadata: Metadata, wanted: &Wanted, config: &NodeupConfig) -> Result<Facts> {
        let instance = self.boot.config.cloud_provider.instance(&metadata)?;
        let machine = tokio::task::spawn_blocking({
            let (wanted, mac) = (wanted.clone(), instance.mac.clone());
            move || facts::network(&wanted, mac.as_deref())
        });
        let type_name = instance.machine_type.as_ref().or(config.default_machine_type.as_ref());
        let ec2_instance_type = match type_name.filter(|_| wanted.instance_type) {
            Some(name) => Some(self.instance_type(name).await?),
            None => None,
        };
        let machine = machine.await.or_problem(Code::FactsUnavailable, "this machine")??;
        Ok(Facts { metadata, ec2_instance_type, ..machine })
    }

    /// A type's limits never change, and a fleet that asked on every poll would be throttled.
    async fn instance_type(&self, name: &str) -> Result<InstanceType> {
        match self.saved.and_then(|saved| saved.facts.ec2_instance_type.as_ref()) {
            Some(known) if known.name == name => Ok(known.clone()),
            _ => self.clients.aws.instance_type(name).await,
        }
    }
}

/// Leaves out those that do not exist: the planner knows which it can do without.
pub(super) async fn read_objects(
    stores: &Stores,
    needs: &Needs,
    locate: impl Fn(&str) -> Result<Location>,
) -> Result<Blobs> {
    let read = async |name: &String, location: Result<Location>| match stores.read(&location?).await {
        Err(problem) if problem.code == Code::StoreDenied && needs.may_be_denied.contains(name) => Ok(None),
        result => result,
    };
    let objects = try_join_all(needs.objects.iter().map(|name| read(name, locate(name)))).await?;
    Ok(needs
        .objects
        .iter()
        .zip(objects)
        .filter_map(|(name, bytes)| Some((name.clone(), Secret::new(bytes?))))
        .collect())
}

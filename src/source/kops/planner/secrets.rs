//! The cluster's secrets, which come from kops-controller or from the state store.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::{Context, Needs};
use crate::input::typed;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::{BootConfig, NodeupConfig};

const REGISTRY_LOGINS: &str = "dockerconfig";

/// Where the state store has this secret, if the node reads the store at all.
pub fn location(config: &NodeupConfig, name: &str) -> Option<String> {
    let folder = &config.config_store.secrets;
    (!folder.is_empty()).then(|| format!("{}/{name}", folder.trim_end_matches('/')))
}

pub fn needs(boot: &BootConfig, config: &NodeupConfig, needs: &mut Needs) {
    let Some(location) = location(config, REGISTRY_LOGINS).filter(|_| boot.config_server.is_none()) else { return };
    // kops lets a worker that reads the store see only its own config.
    if !boot.instance_group_role.has_api_server() {
        needs.may_be_denied.insert(location.clone());
    }
    needs.objects.push(location);
}

pub fn plan(cx: &Context, plan: &mut Builder) {
    match cx.secret(REGISTRY_LOGINS) {
        Ok(Some(logins)) => {
            plan.add(File::new("/root/.docker/config.json", Format::Exact, logins).mode(0o600).secret());
        }
        Ok(None) => {}
        // Public images can still be pulled, so a damaged secret must not keep the node out of the cluster.
        Err(problem) => plan.warn(problem),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    data: String,
}

impl Context<'_> {
    pub fn secret(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if self.boot.config_server.is_some() {
            return Ok(self.node_secrets.get(name).map(|secret| secret.expose().clone()));
        }
        let Some(object) = location(self.config, name).and_then(|at| self.objects.get(&at)) else { return Ok(None) };
        let stored = typed::parse::<Stored>(object.expose()).ok();
        let invalid =
            || Problem::new(Code::ConfigInvalid, format!("the secret {name} is not JSON with Data in base64"));
        stored.and_then(|stored| STANDARD.decode(stored.value.data).ok()).map(Some).ok_or_else(invalid)
    }
}

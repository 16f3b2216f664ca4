//! A format that is never recognised.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Clients;
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::facts::Facts;
use crate::node::admission::Expected;
use crate::node::programs::Programs;
use crate::plan::Plan;
use crate::problem::{Code, Problem, Result};
use crate::report::status::Status;
use crate::settings::Settings;

pub const CONFIG: &str = "";
fn no<T>() -> Result<T> {
    Err(Problem::new(Code::ConfigUnsupported, "not supported"))
}
pub fn recognises(_: &[u8]) -> bool {
    false
}
pub fn check(_: &str, _: &[u8]) -> Result<Vec<Problem>> {
    no()
}
pub async fn discover(_: &Clients, _: &Settings) -> Result<Option<Input>> {
    Ok(None)
}
pub fn watched() -> Vec<PathBuf> {
    Vec::new()
}
pub fn report(_: &Status) -> Result<()> {
    Ok(())
}
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input;
impl Input {
    pub fn given(_: &str, _: &[u8]) -> Result<Self> {
        no()
    }
    pub fn origin(&self) -> String {
        String::new()
    }
    pub fn provider(&self) -> Provider {
        Provider::Metal
    }
}
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub input: Input,
    pub facts: Facts,
}
impl Snapshot {
    pub async fn load(_: &Clients, _: &Settings, _: &Input, _: Option<&Self>) -> Result<Self> {
        no()
    }
    pub fn offline(_: Input, _: Facts) -> Result<Self> {
        no()
    }
    pub fn summary(&self) -> String {
        String::new()
    }
    pub fn config_hash(&self) -> Digest {
        Digest::of("")
    }
    pub fn on_this_machine(&self) -> Result<Self> {
        no()
    }
    pub fn plan(&self, _: bool, _: &Programs) -> Result<Plan> {
        no()
    }
    pub fn admission(&self) -> Result<Expected> {
        no()
    }
}

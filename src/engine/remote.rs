//! What the engine asks of services outside the machine.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

use crate::pki::{Credential, SigningRequest};
use crate::plan::Call;
use crate::problem::Result;

pub trait Remote: Send + Sync {
    /// Gives a PEM certificate under each request's name.
    fn sign(&self, requests: Vec<SigningRequest>) -> BoxFuture<'_, Result<BTreeMap<String, String>>>;

    /// `credential` is the client certificate that the call names, if it names one.
    fn call<'a>(&'a self, call: &'a Call, credential: Option<Credential>) -> BoxFuture<'a, Result<()>>;
}

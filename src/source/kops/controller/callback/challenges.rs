//! The secrets that were sent to kops-controller and have not been asked about yet.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::super::wire::Challenge;
use super::FAILED;
use crate::digest::Digest;
use crate::guarded::Guarded;
use crate::problem::{Problem, Result};

pub struct Challenges {
    endpoint: SocketAddr,
    certificate: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<String, [u8; 16]>,
    answered: bool,
    last_failure: Option<String>,
}

impl Challenges {
    pub fn new(endpoint: SocketAddr, certificate: &str) -> Self {
        Self { endpoint, certificate: BASE64_STANDARD.encode(certificate), state: Mutex::default() }
    }

    pub fn create(&self) -> Result<Challenge> {
        let (id, secret) = (hex::encode(random()?), random()?);
        self.state().open.insert(id.clone(), secret);
        Ok(Challenge {
            endpoint: self.endpoint.to_string(),
            ca: self.certificate.clone(),
            challenge_id: id,
            challenge_secret: BASE64_STANDARD.encode(secret),
        })
    }

    /// Each challenge is answered once. The protocol has a plain hash here, not an HMAC.
    pub fn answer(&self, id: &str, nonce: &[u8]) -> Option<Vec<u8>> {
        let mut state = self.state();
        let secret = state.open.remove(id)?;
        state.answered = true;
        Some(Digest::of([&secret, nonce].concat()).as_bytes().to_vec())
    }

    pub fn note(&self, failure: String) {
        tracing::debug!("callback from {failure}");
        self.state().last_failure = Some(failure);
    }

    /// Why no challenge has been answered, if none has.
    pub fn trouble(&self) -> Option<String> {
        let state = self.state();
        let silence = || "no call arrived; check the firewall between the control plane and this node".to_owned();
        (!state.answered).then(|| state.last_failure.clone().unwrap_or_else(silence))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.held()
    }
}

fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Problem::new(FAILED, "the system gave no random bytes"))?;
    Ok(bytes)
}

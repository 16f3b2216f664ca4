//! Bare metal: no metadata service, and a key that the machine was given when it was enrolled.

use super::metadata::Dialect;
use super::{Answer, Cloud, Tokens, UserData, claim};
use crate::facts::Metadata;
use crate::pki::Key;
use crate::problem::{Code, OrProblem, Problem};

const MACHINE_KEY: &str = "/etc/kubernetes/kops/pki/machine/private.pem";
const FAILED: Code = Code::IdentityUnavailable;

pub(super) const DIALECT: Dialect = Dialect { addresses: || &[], ..Dialect::PLAIN };

pub(super) struct Metal;

impl Cloud for Metal {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(async { Ok(Metadata::default()) })
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { Ok(None) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async { Ok(None) })
    }

    fn tokens<'a>(&'a self, body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async move {
            let pem = tokio::fs::read_to_string(MACHINE_KEY).await.or_problem(FAILED, MACHINE_KEY)?;
            let key = Key::parse(&pem).or_problem(FAILED, MACHINE_KEY)?;
            if key.algorithm() != &rcgen::PKCS_ECDSA_P256_SHA256 {
                return Err(Problem::new(FAILED, "the machine key must be ECDSA on the curve P-256").at(MACHINE_KEY));
            }
            let hostname = nix::unistd::gethostname().or_problem(FAILED, "host name")?;
            let data = claim::data(&[("instance", &hostname.to_string_lossy()), ("keyID", &key.public_pem())], body);
            Ok(claim::tokens("x-pki-tpm", &data, &key.sign(&data)?))
        })
    }
}

//! When the node's certificates, and the CAs that it trusts, run out.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::host::files;
use crate::pki::{self, Validity};
use crate::plan::{Content, File, Format, Id, Issuer, Plan, Resource, Spec};
use crate::problem::{Code, Problem};

const LARGEST_FILE: u64 = 1 << 20;
/// A fifth of a CA's life would be years.
const LONGEST_NOTICE: Duration = Duration::from_hours(180 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    /// A certificate's name, or the path of a CA's file.
    pub name: String,
    /// RFC 3339, in UTC.
    pub expires: String,
    /// The node has the signer's key.
    pub renews_itself: bool,
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is valid until {}", self.name, self.expires)
    }
}

/// The earliest first, and a warning for each that the node cannot renew and that is in the last fifth of its life.
pub fn review(plan: &Plan, now: SystemTime) -> (Vec<Expiry>, Vec<Problem>) {
    let mut bundles = BTreeSet::new();
    let find = |resource: &Resource| match &resource.spec {
        Spec::Certificate(wanted) => {
            Some((wanted.name.clone(), installed(plan, &resource.id)?, matches!(wanted.issuer, Issuer::Local(_))))
        }
        Spec::File(File { path, format: Format::Pem, content: Content::Bytes(bytes), secret: false, .. }) => {
            // During a rotation a bundle has the old CA as well.
            let newest = pki::validities(bytes).into_iter().max_by_key(|validity| validity.end)?;
            bundles.insert(bytes.clone()).then(|| (path.display().to_string(), newest, false))
        }
        _ => None,
    };
    let mut found: Vec<_> = plan.resources().iter().filter_map(find).collect();
    found.sort_by_key(|(_, validity, _)| validity.end);
    let (mut expiries, mut warnings) = (Vec::new(), Vec::new());
    for (name, Validity { start, end, .. }, renews_itself) in found {
        let expiry = Expiry { name, expires: end.format(&Rfc3339).unwrap_or_default(), renews_itself };
        if !renews_itself && end - OffsetDateTime::from(now) < ((end - start).unsigned_abs() / 5).min(LONGEST_NOTICE) {
            warnings.push(Problem::new(Code::CertificateExpiring, format!("certificate {expiry}")));
        }
        expiries.push(expiry);
    }
    (expiries, warnings)
}

/// From a file that holds it, since that is the one in use.
fn installed(plan: &Plan, certificate: &Id) -> Option<Validity> {
    plan.resources().iter().find_map(|resource| match &resource.spec {
        Spec::File(file) if file.content.sources().contains(certificate) => {
            pki::validities(&files::read(&file.path, LARGEST_FILE).ok()?).into_iter().find(|found| !found.is_ca)
        }
        _ => None,
    })
}

//! Certificates that kubelet got in another cluster.

use std::fs;
use std::path::{Path, PathBuf};

use super::Snapshot;
use super::config::Config;
use super::planner::CA;
use crate::node::admission::CERT_DIR;
use crate::pki;
use crate::problem::{Code, Problem};

impl Snapshot {
    /// Those that this config's CA did not issue, as long as that CA is new to the machine.
    pub fn foreign_certificates(&self) -> Vec<(PathBuf, Problem)> {
        let paths = ["client", "server"].map(|role| Path::new(CERT_DIR).join(format!("kubelet-{role}-current.pem")));
        let found: Vec<_> =
            paths.into_iter().filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?))).collect();
        let Some(ca) = (!found.is_empty()).then(|| self.new_ca()).flatten() else { return Vec::new() };
        let name = |(path, _): (PathBuf, String)| {
            let cause = format!("was not issued by the configured CA, {}, so kubelet will not use it", pki::names(&ca));
            let problem = Problem::new(Code::CertificateForeign, cause).at(path.display());
            (path, problem)
        };
        found.into_iter().filter(|(_, text)| !pki::is_issued_by(text, &ca)).map(name).collect()
    }

    fn new_ca(&self) -> Option<String> {
        let ca = crate::input::base64(Config::valid(&self.input).ok()?.spec.cluster.certificate_authority.as_bytes());
        let ca = String::from_utf8(ca?).ok()?;
        (fs::read_to_string(CA).ok().as_ref() != Some(&ca)).then_some(ca)
    }
}

//! Certificates and kubeconfigs: issued on the node if it runs an API server, and otherwise by kops-controller.

use super::Context;
use super::control_plane::keyset;
use crate::node::kubeconfig::Kubeconfig;
use crate::plan::{Builder, Certificate, File, Format, Issuer, Part, Purpose, RemoteIssuer};
use crate::problem::{Code, OrProblem, Problem, Result};

pub const KUBERNETES_CA: &str = "kubernetes-ca";

#[derive(Clone, Debug)]
pub struct Subject {
    pub common_name: String,
    pub organization: Vec<String>,
    /// DNS names and IP addresses.
    pub names: Vec<String>,
    pub purpose: Purpose,
    /// Whether kops-controller is sure to choose this common name too.
    pub certain: bool,
}

impl Subject {
    pub fn client(common_name: impl Into<String>) -> Self {
        let (organization, names) = Default::default();
        Self { common_name: common_name.into(), organization, names, purpose: Purpose::Client, certain: true }
    }

    pub fn server(common_name: impl Into<String>) -> Self {
        Self { purpose: Purpose::Server, ..Self::client(common_name) }
    }

    #[must_use]
    pub fn organization(self, organization: &str) -> Self {
        Self { organization: vec![organization.to_owned()], ..self }
    }

    #[must_use]
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), ..self }
    }
}

/// A planned certificate.
pub struct Issued {
    pub name: String,
    /// PEM: what its holder is to trust.
    pub ca: String,
}

impl Issued {
    pub fn certificate_file(&self, path: String) -> File {
        File::new(path, Format::Pem, vec![Part::Certificate(self.name.clone())])
    }

    /// With mode 0600.
    pub fn key_file(&self, path: String) -> File {
        File::new(path, Format::Pem, vec![Part::Key(self.name.clone())]).mode(0o600)
    }
}

impl Context<'_> {
    /// PEM: the trusted certificates of this keyset.
    pub fn ca(&self, name: &str) -> Result<&str> {
        let from_boot = self.boot.config_server.as_ref().filter(|_| name == KUBERNETES_CA);
        let found = from_boot.map(|server| &server.ca_certificates).or_else(|| self.config.cas.get(name));
        found.map(String::as_str).ok_or_else(|| Problem::new(Code::ConfigInvalid, format!("CAs has no {name}")))
    }

    pub fn keypair_id(&self, keyset: &str) -> Result<&str> {
        let id = self.config.keypair_ids.get(keyset).filter(|id| !id.is_empty());
        id.map(String::as_str).ok_or_else(|| Problem::new(Code::ConfigInvalid, format!("KeypairIDs has no {keyset}")))
    }

    pub fn certificate(&self, plan: &mut Builder, name: &str, signer: &str, subject: Subject) -> Result<Issued> {
        let keypair = self.keypair_id(signer)?.to_owned();
        let (ca, issuer) = if self.role.has_api_server() {
            let issuer = keyset::local_issuer(self, signer, subject)?;
            (issuer.signer_certificate.clone(), Issuer::Local(issuer))
        } else {
            let issuer = self.remote_issuer(signer, subject)?;
            (issuer.signer_certificates.clone(), Issuer::Remote(issuer))
        };
        plan.add(Certificate { name: name.to_owned(), signer: signer.to_owned(), keypair, issuer });
        Ok(Issued { name: name.to_owned(), ca })
    }

    fn remote_issuer(&self, signer: &str, subject: Subject) -> Result<RemoteIssuer> {
        let cluster = &self.config.cluster_name;
        if cluster.is_empty() || !cluster.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(Problem::new(Code::ConfigInvalid, "ClusterName: expected a DNS name"));
        }
        let server = format!("https://kops-controller.internal.{cluster}:3988/");
        Ok(RemoteIssuer {
            server: url::Url::parse(&server).or_problem(Code::ConfigInvalid, "ClusterName")?,
            server_trust: self.ca(KUBERNETES_CA)?.to_owned(),
            signer_certificates: self.ca(signer)?.to_owned(),
            common_name: subject.certain.then_some(subject.common_name),
            callback: self.provider.uses_callback(),
        })
    }

    /// Plans a client certificate, and gives the kubeconfig that holds it.
    pub fn kubeconfig(&self, plan: &mut Builder, name: &str, subject: Subject) -> Result<Vec<Part>> {
        let issued = self.certificate(plan, name, KUBERNETES_CA, subject)?;
        let host = if self.role.has_api_server() { "127.0.0.1".to_owned() } else { self.api_internal_name() };
        let server = &format!("https://{host}");
        let context = "service-account-context";
        Ok(Kubeconfig { server, ca: &issued.ca, cluster: "local", context, certificate: name }.template())
    }
}

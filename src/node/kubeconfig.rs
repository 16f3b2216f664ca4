//! Kubeconfigs that embed a key and a certificate which do not exist yet.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::yaml;
use crate::plan::Part;

pub struct Kubeconfig<'a> {
    pub server: &'a str,
    /// PEM.
    pub ca: &'a str,
    pub cluster: &'a str,
    pub context: &'a str,
    /// The name of the planned certificate, which is the user's name too.
    pub certificate: &'a str,
}

impl Kubeconfig<'_> {
    pub fn template(&self) -> Vec<Part> {
        let ca = STANDARD.encode(self.ca);
        let [server, ca, cluster, context, user] =
            [self.server, &ca, self.cluster, self.context, self.certificate].map(yaml::string);
        let head = format!(
            "\
apiVersion: v1
kind: Config
current-context: {context}
contexts:
- name: {context}
  context:
    cluster: {cluster}
    user: {user}
clusters:
- name: {cluster}
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {user}
  user:
    client-certificate-data: "
        );
        vec![
            Part::Text(head),
            Part::Base64(vec![Part::Certificate(self.certificate.to_owned())]),
            Part::Text("\n    client-key-data: ".to_owned()),
            Part::Base64(vec![Part::Key(self.certificate.to_owned())]),
            Part::Text("\n".to_owned()),
        ]
    }
}

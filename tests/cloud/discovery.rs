//! Registration with kops' discovery service, over mutual TLS.

use std::net::TcpListener;
use std::sync::Arc;
use std::{env, fs, thread};

use nodeupd::pki::{self, Credential, Key};
use nodeupd::plan::{DiscoveryRegistration, LocalIssuer, Purpose};
use nodeupd::secret::Secret;
use nodeupd::source::kops::controller::register;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, Stream};
use serde_json::{Value, json};

use crate::mock::{isolated, set};

/// A new CA, and a credential from it that does for both ends.
fn authority() -> (String, Credential) {
    let ca = rcgen::generate_simple_self_signed([]).unwrap();
    let issuer = LocalIssuer {
        signer_certificate: ca.cert.pem(),
        signer_key: Secret::new(ca.signing_key.serialize_pem()),
        common_name: "control-1".into(),
        organization: Vec::new(),
        dns_names: Vec::new(),
        addresses: vec!["127.0.0.1".parse().unwrap()],
        purpose: Purpose::ClientAndServer,
        lifetime_hours: 1,
    };
    (ca.cert.pem(), pki::issue(&issuer, &Key::generate().unwrap()).unwrap())
}

fn server(ca: &str, credential: &Credential) -> ServerConnection {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(der(ca)).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients);
    let key = PrivateKeyDer::from_pem_slice(credential.key.expose().as_bytes()).unwrap();
    ServerConnection::new(Arc::new(config.with_single_cert(vec![der(&credential.certificate)], key).unwrap())).unwrap()
}

#[test]
fn the_keys_are_applied_under_the_clusters_identity() {
    isolated(async |mock| {
        let (ca, credential) = authority();
        let roots = format!("{}/roots.pem", env::var("HOME").unwrap());
        fs::write(&roots, &ca).unwrap();
        set("SSL_CERT_FILE", &roots);
        let path = "/universe/apis/discovery.kops.k8s.io/v1alpha1/namespaces/lab/discoveryendpoints/control-1";
        mock.on(&format!("PATCH {path}?fieldManager=nodeup-register "), "201 Created", "{}");

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = format!("https://{}/universe/", listener.local_addr().unwrap()).parse().unwrap();
        let (mut tls, answering) = (server(&ca, &credential), mock.clone());
        let served = thread::spawn(move || {
            answering.serve(0, Stream::new(&mut tls, &mut listener.accept().unwrap().0));
            tls.peer_certificates().unwrap().iter().map(|der| der.to_vec()).collect::<Vec<_>>()
        });
        let registration = DiscoveryRegistration {
            service,
            namespace: "lab".into(),
            name: "control-1".into(),
            client_certificate: "discovery".into(),
            client_ca: ca.clone(),
            keys: vec![[("kid".to_owned(), "one".to_owned())].into()],
        };
        assert_eq!(register(&registration, &credential).await, Ok(()));

        assert_eq!(served.join().unwrap(), pki::certificates(&(credential.certificate + &ca)));
        let request = mock.seen("content-type: application/apply-patch+yaml").remove(0).text;
        let body: Value = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert_eq!(body["metadata"], json!({ "namespace": "lab", "name": "control-1" }));
        assert_eq!(body["spec"], json!({ "oidc": { "keys": [{ "kid": "one" }] } }));
    });
}

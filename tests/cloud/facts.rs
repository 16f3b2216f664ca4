//! Each cloud's metadata, from its service to an `Instance`.

use std::sync::Arc;

use nodeupd::cloud::aws::Aws;
use nodeupd::cloud::{self, Cloud, Instance, Provider};
use nodeupd::facts::Metadata;
use nodeupd::fetch::http::Http;
use nodeupd::problem::Code;
use serde_json::{Value, json};

use crate::mock::{Mock, isolated};

const SCRIPT: &str = "#!/bin/sh\n";
const SCRIPT_IN_BASE64: &str = "IyEvYmluL3NoCg==";

fn connect(provider: Provider) -> Arc<dyn Cloud> {
    let http = Http::new();
    cloud::connect(provider, &http, &Arc::new(Aws::new(http.clone())), &cloud::Options::default())
}

/// Values that must not be saved say "volatile".
async fn assert_facts(mock: &Mock, provider: Provider, values: &[(&str, &str)], expected: Value) {
    mock.on("PUT ", "200 OK", "session");
    for (path, value) in values {
        mock.get(path, value);
    }
    let cloud = connect(provider);
    let metadata = cloud.metadata().await.unwrap();
    assert!(!format!("{metadata:?}").contains("volatile"), "{metadata:?}");
    let instance = provider.instance(&metadata).unwrap();
    let mut found = json!(instance);
    found.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(found, expected);
    assert_eq!(cloud.instance_id().await.unwrap(), instance.id);
}

async fn assert_user_data(mock: &Mock, provider: Provider, path: &str, served: &str) {
    assert_eq!(connect(provider).user_data().await, Ok(None));
    mock.get(path, served);
    assert_eq!(connect(provider).user_data().await.unwrap().unwrap().expose(), SCRIPT.as_bytes());
}

#[test]
fn aws() {
    isolated(async |mock| {
        let document = r#"{"region":"eu-west-1","availabilityZone":"eu-west-1a","pendingTime":"volatile"}"#;
        let values = [
            ("/latest/dynamic/instance-identity/document", document),
            ("/latest/meta-data/instance-id", "i-1"),
            ("/latest/meta-data/instance-type", "m5.large"),
            ("/latest/meta-data/local-hostname", "ip-1.one.test two.test"),
            ("/latest/meta-data/ipv6", "2001:db8::1"),
        ];
        let expected = json!({ "id": "i-1", "nodeName": "i-1", "providerId": "aws:///eu-west-1a/i-1", "zone": "eu-west-1a",
            "region": "eu-west-1", "machineType": "m5.large", "localHostname": "ip-1.one.test", "ipv6": "2001:db8::1" });
        assert_facts(&mock, Provider::Aws, &values, expected).await;
        assert_user_data(&mock, Provider::Aws, "/latest/user-data", SCRIPT).await;
    });
}

#[test]
fn gce() {
    isolated(async |mock| {
        let values = [
            ("/computeMetadata/v1/project/project-id", "p"),
            ("/computeMetadata/v1/instance/id", "1"),
            ("/computeMetadata/v1/instance/name", "n"),
            ("/computeMetadata/v1/instance/hostname", "h.c.p.internal"),
            ("/computeMetadata/v1/instance/zone", "projects/9/zones/us-east1-b"),
            ("/computeMetadata/v1/instance/machine-type", "projects/9/machineTypes/e2-small"),
        ];
        let expected = json!({ "id": "1", "nodeName": "h", "providerId": "gce://p/us-east1-b/n", "region": "us-east1",
            "zone": "us-east1-b", "machineType": "e2-small", "localHostname": "h.c.p.internal" });
        assert_facts(&mock, Provider::Gce, &values, expected).await;
        assert_user_data(&mock, Provider::Gce, "/computeMetadata/v1/instance/attributes/startup-script", SCRIPT).await;
    });
}

#[test]
fn azure() {
    isolated(async |mock| {
        let compute = r#"{"vmId":"v","resourceId":"/subscriptions/s/virtualMachines/m","vmSize":"Standard_B2s",
            "zone":"","osProfile":{"computerName":"m","adminUsername":"volatile"},"tags":"volatile"}"#;
        let values = [("/metadata/instance/compute?api-version=2025-04-07&format=json", compute)];
        let expected = json!({ "id": "v", "providerId": "azure:///subscriptions/s/virtualMachines/m",
            "machineType": "Standard_B2s", "localHostname": "m" });
        assert_facts(&mock, Provider::Azure, &values, expected).await;
        let path = "/metadata/instance/compute/userData?api-version=2021-02-01&format=text";
        assert_user_data(&mock, Provider::Azure, path, SCRIPT_IN_BASE64).await;

        let tokens = connect(Provider::Azure).tokens(b"").await.unwrap();
        assert!(tokens.iter().map(|token| token.expose()).eq(["x-azure-id /subscriptions/s/virtualMachines/m v"]));
    });
}

#[test]
fn azure_without_the_newer_version() {
    isolated(async |mock| {
        let whole = r#"{"compute":{"vmId":"v","resourceId":"/r"}}"#;
        let values = [("/metadata/instance?api-version=2021-02-01&format=json", whole)];
        assert_facts(&mock, Provider::Azure, &values, json!({ "id": "v", "providerId": "azure:///r" })).await;
    });
}

#[test]
fn azure_is_left_alone_for_as_long_as_it_asks() {
    isolated(async |mock| {
        mock.on("GET", "429 Too Many Requests\r\nretry-after: 200", "");
        for _ in 0..2 {
            assert_eq!(connect(Provider::Azure).instance_id().await.unwrap_err().code, Code::MetadataUnreachable);
        }
        assert_eq!(mock.seen("GET").len(), 1);
    });
}

#[test]
fn digitalocean() {
    isolated(async |mock| {
        let values = [("/metadata/v1/id", "1"), ("/metadata/v1/interfaces/private/0/ipv4/address", "10.0.0.1")];
        let expected =
            json!({ "id": "1", "nodeName": "10.0.0.1", "providerId": "digitalocean://1", "privateIpv4": "10.0.0.1" });
        assert_facts(&mock, Provider::DigitalOcean, &values, expected).await;
        assert_user_data(&mock, Provider::DigitalOcean, "/metadata/v1/user-data", SCRIPT).await;
    });
}

#[test]
fn hetzner() {
    isolated(async |mock| {
        let networks = "- {ip: 10.0.0.1, interface_num: 1}\n- {ip: 10.0.0.2, interface_num: 2}";
        let values = [
            ("/hetzner/v1/metadata/instance-id", "1"),
            ("/hetzner/v1/metadata/public-ipv4", ""),
            ("/hetzner/v1/metadata/private-networks", networks),
        ];
        let expected = json!({ "id": "1", "providerId": "hcloud://1", "privateIpv4": "10.0.0.1" });
        assert_facts(&mock, Provider::Hetzner, &values, expected).await;
        assert_user_data(&mock, Provider::Hetzner, "/hetzner/v1/userdata", SCRIPT).await;
    });
}

#[test]
fn linode() {
    isolated(async |mock| {
        let values = [
            ("/v1/instance", "host_uuid: volatile\nid: 1\nimage.id: volatile\nlabel: n\ntype: g6\n"),
            ("/v1/network", "ipv4.private: 192.168.1.1/17\n"),
        ];
        let expected = json!({ "id": "1", "nodeName": "n", "providerId": "linode://1", "machineType": "g6",
            "privateIpv4": "192.168.1.1" });
        assert_facts(&mock, Provider::Linode, &values, expected).await;
        assert_user_data(&mock, Provider::Linode, "/v1/user-data", SCRIPT_IN_BASE64).await;
    });
}

#[test]
fn openstack() {
    isolated(async |mock| {
        let document = r#"{"uuid":"u","admin_pass":"volatile","random_seed":"volatile","availability_zone":"a b"}"#;
        let values = [("/openstack/latest/meta_data.json", document), ("/latest/meta-data/local-ipv4", "10.0.0.1")];
        let expected = json!({ "id": "u", "providerId": "openstack:///u", "privateIpv4": "10.0.0.1" });
        assert_facts(&mock, Provider::OpenStack, &values, expected).await;
        assert_user_data(&mock, Provider::OpenStack, "/openstack/latest/user_data", SCRIPT).await;
    });
}

#[test]
fn scaleway() {
    isolated(async |mock| {
        let conf = r#"{"id":"u","zone":"fr-par-1","commercial_type":"DEV1-M","state_detail":"volatile","private_ip":null,
            "public_ip":{"address":"192.0.2.1","id":"volatile"}}"#;
        let expected = json!({ "id": "u", "providerId": "scaleway://instance/fr-par-1/u", "region": "fr-par",
            "zone": "fr-par-1", "machineType": "DEV1-M", "publicIpv4": "192.0.2.1" });
        assert_facts(&mock, Provider::Scaleway, &[("/conf?format=json", conf)], expected).await;

        if std::net::TcpListener::bind("127.0.0.1:511").is_ok() {
            assert_user_data(&mock, Provider::Scaleway, "/user_data/cloud-init", SCRIPT).await;
            assert!(mock.seen("/user_data").iter().all(|request| request.source_port < 1024));
        } else {
            assert!(connect(Provider::Scaleway).user_data().await.unwrap_err().message.contains("Permission denied"));
        }
    });
}

#[test]
fn absent_values_are_no_error() {
    for provider in Provider::ALL {
        assert_eq!(provider.instance(&Metadata::default()), Ok(Instance::default()));
        assert_eq!(json!(provider), provider.name());
    }
}

#[test]
fn garbage_is_placed_but_not_quoted() {
    for (provider, path, value) in [
        (Provider::Aws, "/latest/meta-data/instance-id", "i-1 --hunter2"),
        (Provider::Aws, "/latest/meta-data/local-ipv4", "hunter2"),
        (Provider::Aws, "/latest/dynamic/instance-identity/document", "<html>hunter2"),
        (Provider::Azure, "/metadata/instance/compute", r#"{"resourceId":["hunter2"]}"#),
        (Provider::Gce, "/computeMetadata/v1/instance/hostname", "a\nhunter2"),
        (Provider::Hetzner, "/hetzner/v1/metadata/private-networks", "hunter2"),
        (Provider::Linode, "/v1/instance", "label: $(hunter2)"),
    ] {
        let problem = provider.instance(&Metadata([(path.to_owned(), value.to_owned())].into())).unwrap_err();
        assert!(problem.message.contains(path) && !problem.message.contains("hunter2"), "{problem}");
    }
}

//! IMDSv2 sessions, credentials over time, and the calls to KMS, EC2 and Auto Scaling.

use std::time::{Duration, SystemTime};
use std::{env, fs};

use nodeupd::cloud::Provider;
use nodeupd::cloud::aws::{Aws, Completion, LIFECYCLE_PATH, endpoint};
use nodeupd::fetch::http::Http;
use nodeupd::problem::Code;
use nodeupd::settings::Settings;
use nodeupd::source::{Clients, eks};
use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::mock::{Mock, isolated, set};

const ROLE: &str = "/latest/meta-data/iam/security-credentials/nodes";

fn instance(mock: &Mock) -> Aws {
    mock.on("PUT /latest/api/token", "200 OK", "first-session");
    mock.get("/latest/dynamic/instance-identity/document", r#"{"region":"eu-west-1"}"#);
    mock.get("/latest/meta-data/instance-id", "i-1");
    mock.get("/latest/meta-data/iam/security-credentials/", "nodes");
    mock.get(ROLE, &credentials("ROLE", 3600));
    Aws::new(Http::new())
}

fn credentials(id: &str, seconds: u64) -> String {
    let expiry = (OffsetDateTime::now_utc() + Duration::from_secs(seconds)).format(&Rfc3339).unwrap();
    json!({ "AccessKeyId": id, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry }).to_string()
}

fn error(code: &str, message: &str) -> String {
    format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>")
}

async fn key_id(aws: &Aws) -> String {
    aws.credentials().await.unwrap().access_key_id().to_owned()
}

#[test]
fn a_session_is_kept_until_it_is_refused() {
    isolated(async |mock| {
        let aws = instance(&mock);
        assert_eq!(aws.lifecycle_state().await, Ok(None));
        mock.get(LIFECYCLE_PATH, "Warmed:Hibernated\n");
        assert!(aws.lifecycle_state().await.unwrap().unwrap().is_warm());
        assert_eq!(mock.seen("PUT").len(), 1);

        mock.get(LIFECYCLE_PATH, "InService");
        mock.on("first-session", "401 Unauthorized", "");
        mock.on("PUT", "200 OK", "second-session");
        assert_eq!(aws.lifecycle_state().await, Ok(Some("InService".into())));

        mock.on("second-session", "401 Unauthorized", "");
        assert_eq!(aws.lifecycle_state().await.unwrap_err().code, Code::MetadataUnreachable);
        assert_eq!(mock.seen("PUT").len(), 3);
    });
}

#[test]
fn a_blank_lifecycle_state_is_not_taken_for_no_group() {
    isolated(async |mock| {
        mock.get(LIFECYCLE_PATH, "");
        assert!(instance(&mock).lifecycle_state().await.unwrap_err().message.contains("blank"));
    });
}

#[test]
fn credentials_are_renewed_before_they_run_out_and_outlast_an_outage() {
    isolated(async |mock| {
        let aws = instance(&mock);
        mock.get(ROLE, &credentials("OLD", 200));
        assert_eq!(key_id(&aws).await, "OLD");
        mock.on(ROLE, "403 Forbidden", "");
        assert_eq!(key_id(&aws).await, "OLD");
        mock.get(ROLE, &credentials("NEW", 3600));
        assert_eq!([key_id(&aws).await, key_id(&aws).await], ["NEW", "NEW"]);
        assert_eq!(mock.seen(ROLE).len(), 3);

        aws.forget_credentials().await;
        mock.get(ROLE, r#"{"Code":"AssumeRoleUnauthorizedAccess"}"#);
        let problem = aws.credentials().await.unwrap_err();
        assert!(problem.code == Code::CredentialsUnavailable && problem.message.contains("AssumeRole"), "{problem}");
    });
}

#[test]
fn each_link_of_the_chain_wins_over_the_next() {
    isolated(async |mock| {
        let first = async || key_id(&instance(&mock)).await;
        assert_eq!(first().await, "ROLE");

        mock.get("/container", &credentials("CONTAINER", 3600));
        set("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("{}/container", mock.url));
        assert_eq!(first().await, "CONTAINER");

        let file = format!("{}/keys", env::var("HOME").unwrap());
        fs::write(&file, "[default]\naws_access_key_id = FILE\naws_secret_access_key = s\n").unwrap();
        set("AWS_SHARED_CREDENTIALS_FILE", &file);
        assert_eq!(first().await, "FILE");

        set("AWS_ACCESS_KEY_ID", "VARIABLE");
        set("AWS_SECRET_ACCESS_KEY", "s");
        assert_eq!(first().await, "VARIABLE");
    });
}

#[test]
fn switches_and_overrides_are_honoured() {
    isolated(async |mock| {
        set("AWS_ENDPOINT_URL_AUTO_SCALING", &format!("{}/scaling", mock.url));
        assert_eq!(endpoint("autoscaling", "eu-west-1").unwrap().path(), "/scaling");
        assert_eq!(endpoint("ec2", "eu-west-1").unwrap().as_str(), format!("{}/", mock.url));
        set("AWS_ENDPOINT_URL_EC2", "no scheme");
        assert!(endpoint("ec2", "eu-west-1").unwrap_err().message.contains("AWS_ENDPOINT_URL_EC2"));

        set("AWS_EC2_METADATA_DISABLED", "true");
        assert!(instance(&mock).credentials().await.unwrap_err().message.contains("AWS_EC2_METADATA_DISABLED"));
        assert!(mock.seen("").is_empty());
    });
}

#[test]
fn kms_gives_bytes_or_its_reason() {
    isolated(async |mock| {
        let aws = instance(&mock);
        mock.on("TrentService.GenerateRandom", "200 OK", r#"{"Plaintext":"AQID"}"#);
        assert_eq!(aws.random(3).await, Ok(vec![1, 2, 3]));
        assert_eq!(aws.random(64).await.unwrap_err().code, Code::KmsUnavailable);

        mock.on("TrentService", "400 Bad Request", r#"{"__type":"AccessDeniedException","message":"not you"}"#);
        let problem = aws.random(3).await.unwrap_err();
        assert!(problem.code == Code::KmsUnavailable && problem.message.contains("not you"), "{problem}");
        assert_eq!(mock.seen("/eu-west-1/kms/aws4_request").len(), 3);
    });
}

#[test]
fn a_wrong_clock_is_named() {
    isolated(async |mock| {
        let date = httpdate::fmt_http_date(SystemTime::now() - Duration::from_secs(3600));
        mock.on("Action=", &format!("400 Bad Request\r\ndate: {date}"), &error("RequestExpired", "expired"));
        assert_eq!(instance(&mock).instance_type("m5.large").await.unwrap_err().code, Code::ClockSkew);
    });
}

#[test]
fn an_instance_type_is_read_with_its_gpus() {
    isolated(async |mock| {
        let reply = "<DescribeInstanceTypesResponse><instanceTypeSet><item><instanceType>g9.tiny</instanceType>\
            <gpuInfo><gpus><item><count>1</count></item></gpus></gpuInfo><networkInfo>\
            <maximumNetworkInterfaces>4</maximumNetworkInterfaces>\
            <ipv4AddressesPerInterface>15</ipv4AddressesPerInterface>\
            </networkInfo></item></instanceTypeSet></DescribeInstanceTypesResponse>";
        mock.on("Action=DescribeInstanceTypes", "200 OK", reply);
        let aws = instance(&mock);
        let found = aws.instance_type("g9.tiny").await.unwrap();
        assert_eq!((found.maximum_network_interfaces, found.ipv4_addresses_per_interface, found.gpu), (4, 15, true));
        assert_eq!(aws.instance_type("other").await.unwrap_err().code, Code::CloudApiFailed);
    });
}

#[test]
fn the_facts_of_an_ipv6_outpost_of_a_new_type_are_asked_of_ec2_once() {
    isolated(async |mock| {
        instance(&mock);
        let document = json!({"region": "r", "availabilityZone": "z", "instanceId": "i-1", "instanceType": "z9.tiny"});
        mock.get("/latest/dynamic/instance-identity/document", &document.to_string());
        mock.get("/latest/meta-data/mac", "02:00");
        mock.get("/latest/meta-data/network/interfaces/macs/02:00/ipv6s", "2001:db8::1\n2001:db8::2");
        let card = |index, interfaces| {
            format!(
                "<item><networkCardIndex>{index}</networkCardIndex><maximumNetworkInterfaces>{interfaces}</maximumNetworkInterfaces></item>"
            )
        };
        let (first, second) = (card(0, 2), card(1, 8));
        let types = format!(
            "<R><instanceTypeSet><item><instanceType>z9.tiny</instanceType><networkInfo>\
            <maximumNetworkInterfaces>10</maximumNetworkInterfaces><defaultNetworkCardIndex>1</defaultNetworkCardIndex>\
            <networkCards>{first}{second}</networkCards><ipv4AddressesPerInterface>30</ipv4AddressesPerInterface>\
            </networkInfo></item></instanceTypeSet></R>"
        );
        mock.on("Action=DescribeInstanceTypes", "200 OK", &types);
        let instances = "<R><reservationSet><item><instancesSet><item><privateDnsName>node.test</privateDnsName>\
            </item></instancesSet></item></reservationSet></R>";
        mock.on("Action=DescribeInstances&", "200 OK", instances);
        let config = "{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {cluster: {name: a, id: b, \
            enableOutpost: true, apiServerEndpoint: 'https://localhost:6443', certificateAuthority: Y2E=, cidr: 'fd00::/108'}}}";
        let (clients, settings) = (Clients::default(), Settings::default());
        let input = eks::Input::given("config", config.as_bytes()).unwrap();

        let snapshot = eks::Snapshot::load(&clients, &settings, &input, None).await.unwrap();
        let facts = &snapshot.facts.eks;
        assert_eq!(facts.private_dns_name.as_deref(), Some("node.test"));
        assert_eq!(facts.limits.map(|it| (it.interfaces, it.addresses_per_interface)), Some((8, 30)));
        assert!(facts.addresses["localhost"].iter().all(|address| address.is_loopback()));
        assert_eq!(Provider::Aws.instance(&snapshot.facts.metadata).unwrap().ipv6, "2001:db8::1".parse().ok());

        assert_eq!(eks::Snapshot::load(&clients, &settings, &input, Some(&snapshot)).await.unwrap(), snapshot);
        assert_eq!(mock.seen("Action=").len(), 2);
    });
}

#[test]
fn a_prefix_is_asked_for_once_and_only_if_there_is_none() {
    isolated(async |mock| {
        let (aws, interface) = (instance(&mock), "/latest/meta-data/network/interfaces/macs/02:00:00:00:00:01");
        let call = "Action=AssignIpv6Addresses&Version=2016-11-15&NetworkInterfaceId=eni-1&Ipv6PrefixCount=1";
        mock.get("/latest/meta-data/mac", "02:00:00:00:00:01");
        mock.get(&format!("{interface}/interface-id"), "eni-1");
        mock.on(call, "500 Internal Server Error", "");
        assert!(aws.assign_ipv6_prefix().await.is_err());
        mock.on(call, "200 OK", "<AssignIpv6AddressesResponse/>");
        assert_eq!(aws.assign_ipv6_prefix().await, Ok(()));
        mock.get(&format!("{interface}/ipv6-prefix"), "2001:db8::/80");
        assert_eq!(aws.assign_ipv6_prefix().await, Ok(()));
        assert_eq!(mock.seen(call).len(), 2);
    });
}

#[test]
fn each_outcome_of_a_lifecycle_action_is_told_apart() {
    isolated(async |mock| {
        let aws = instance(&mock);
        let complete = async || aws.complete_lifecycle_action("a&b", "hook").await.map_err(|problem| problem.code);
        let hooks = |list| format!("<R><DescribeLifecycleHooksResult>{list}</DescribeLifecycleHooksResult></R>");
        mock.on("DescribeLifecycleHooks", "200 OK", &hooks("<LifecycleHooks/>"));
        assert_eq!(complete().await, Ok(Completion::NoHook));

        let one = "<LifecycleHooks><member><LifecycleHookName>hook</LifecycleHookName></member></LifecycleHooks>";
        mock.on("DescribeLifecycleHooks", "200 OK", &hooks(one));
        let call = "AutoScalingGroupName=a%26b&LifecycleHookName=hook&InstanceId=i-1&LifecycleActionResult=CONTINUE";
        mock.on(
            call,
            "400 Bad Request",
            &error("ValidationError", "No active Lifecycle Action found with instance ID"),
        );
        assert_eq!(complete().await, Ok(Completion::NothingPending));
        mock.on(call, "400 Bad Request", &error("ValidationError", "Group not found"));
        assert_eq!(complete().await, Err(Code::LifecycleHookFailed));
        mock.on(call, "200 OK", "<R/>");
        assert_eq!(complete().await, Ok(Completion::Completed));
    });
}

//! Each store against a small server. Credentials come from variables here, so no metadata service is ever asked;
//! `tests/e2e/test_stores.py` covers instance identities and real emulators.

use std::collections::BTreeMap;
use std::fs;

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::*;
use crate::fetch::testing::{Answer, Asked, Server, gzip};

fn stores(variables: &[(&str, &str)]) -> Stores {
    let variables: BTreeMap<_, _> =
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let aws = Arc::new(Aws::new(Http::new()));
    Stores::with_variables(Http::new(), aws, Box::new(move |name| variables.get(name).cloned()))
}

async fn read(stores: &Stores, location: &str) -> Result<Option<String>> {
    Ok(stores.read(&Location::parse(location)?).await?.map(|bytes| String::from_utf8(bytes).unwrap()))
}

fn found(text: &str) -> Result<Option<String>> {
    Ok(Some(text.to_owned()))
}

fn form(asked: &Asked) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(asked.body.as_bytes()).into_owned().collect()
}

/// Gives out `token-0`, `token-1` and so on.
fn issuer(life: &'static str) -> Server {
    Server::new(move |asked| {
        Answer::new(200, json!({"access_token": format!("token-{}", asked.number), "expires_in": life}).to_string())
    })
}

/// Answers with the path and the proof that it was asked with.
fn echo() -> Server {
    Server::new(|asked| {
        Answer::new(200, format!("{} {}{}", asked.target, asked.header("authorization"), asked.header("x-auth-token")))
    })
}

#[test]
fn locations_print_without_secrets() {
    for (text, shown) in [
        ("/a/b://c", "/a/b://c"),
        ("file:///a b", "/a b"),
        ("https://me:hunter2@host.test/a?sig=hunter2", "https://host.test/a"),
        ("s3://my.bucket//a/./b%20c", "s3://my.bucket/a/b c"),
        ("metadata://gce/instance/attributes/config", "metadata://gce/instance/attributes/config"),
    ] {
        assert_eq!(Location::parse(text).unwrap().to_string(), shown);
    }
    let refused = "|file://|s3:///a|s3://b/../c|s3://b/%2e%2e/c|s3://me:hunter2@b/c|gs://b/a%0Ab|memfs://a/b|\
                   http://me:hunter2@/|http://me:hunter2?x@[/|metadata://mars/a|metadata://aws/user-data";
    for text in refused.split('|') {
        assert!(!Location::parse(text).expect_err(text).message.contains("hunter2"));
    }
}

#[tokio::test]
async fn a_local_path_must_be_a_file_of_a_sane_size() {
    let (stores, folder) = (stores(&[]), tempfile::tempdir().unwrap());
    let path = |name| folder.path().join(name).display().to_string();
    fs::write(path("config"), "text").unwrap();
    fs::File::create(path("huge")).unwrap().set_len(1 << 30).unwrap();
    nix::unistd::mkfifo(path("pipe").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(read(&stores, &format!("file://{}", path("config"))).await, found("text"));
    assert_eq!(read(&stores, &path("none")).await, Ok(None));
    for (name, cause) in [("", "not a regular file"), ("pipe", "not a regular file"), ("huge", "larger than")] {
        assert!(read(&stores, &path(name)).await.unwrap_err().message.contains(cause));
    }
}

#[tokio::test]
async fn a_second_read_is_conditional_and_sees_changes_and_removal() {
    let server = Server::new(|asked| match asked.number {
        0 => Answer::new(200, "one").with("ETag", "\"1\""),
        1 => Answer::new(304, ""),
        2 => Answer::new(200, gzip(b"two")).with("ETag", "\"2\"").with("Content-Encoding", "gzip"),
        3 => Answer::new(404, ""),
        _ => Answer::new(304, ""),
    });
    let (stores, url) = (stores(&[]), server.url("/config"));
    for expected in [found("one"), found("one"), found("two"), Ok(None)] {
        assert_eq!(read(&stores, url.as_str()).await, expected);
    }
    assert_eq!(read(&stores, url.as_str()).await.unwrap_err().code, Code::StoreUnreachable);
    let tags: Vec<_> = server.asked().iter().map(|asked| asked.header("if-none-match").to_owned()).collect();
    assert_eq!(tags, ["", "\"1\"", "\"1\"", "\"2\"", ""]);
}

#[tokio::test]
async fn old_versions_are_forgotten_to_bound_memory() {
    let server = Server::new(|_| Answer::new(200, vec![b'x'; 900_000]).with("ETag", "\"1\""));
    let stores = stores(&[]);
    for path in ["/a", "/b", "/c", "/c", "/a"] {
        read(&stores, server.url(path).as_str()).await.unwrap();
    }
    let conditional: Vec<_> = server.asked().iter().map(|asked| !asked.header("if-none-match").is_empty()).collect();
    assert_eq!(conditional, [false, false, false, true, false]);
}

fn look_alike(server: &Server) -> Stores {
    let endpoint = server.url("");
    stores(&[
        ("S3_ENDPOINT", endpoint.as_str()),
        ("S3_ACCESS_KEY_ID", "id"),
        ("S3_SECRET_ACCESS_KEY", "secret"),
        ("S3_REGION", "fra1"),
    ])
}

#[tokio::test]
async fn look_alikes_are_signed_for_their_region_in_path_style() {
    for scheme in ["s3", "do", "scw", "hos", "linode"] {
        let seen = read(&look_alike(&echo()), &format!("{scheme}://b/k/a b+c")).await.unwrap().unwrap();
        assert!(
            seen.starts_with("/b/k/a%20b%2Bc AWS4-HMAC-SHA256 Credential=id/") && seen.contains("/fra1/s3/"),
            "{seen}"
        );
    }
    assert!(read(&stores(&[]), "do://b/k").await.unwrap_err().message.contains("S3_ENDPOINT"));
}

#[tokio::test]
async fn s3_errors_mean_what_its_documents_say() {
    for (status, error, expected) in [
        (404, "NoSuchKey", Ok(None)),
        (404, "NoSuchBucket", Err(Code::StoreObjectMissing)),
        (403, "AccessDenied", Err(Code::StoreDenied)),
        (403, "InvalidAccessKeyId", Err(Code::StoreDenied)),
        (403, "RequestTimeTooSkewed", Err(Code::ClockSkew)),
        (400, "RequestTimeout", Ok(Some("later".to_owned()))),
        (503, "SlowDown", Ok(Some("later".to_owned()))),
    ] {
        let server = Server::new(move |asked| match asked.number {
            0 => Answer::new(status, format!("<Error><Code>{error}</Code></Error>")),
            _ => Answer::new(200, "later"),
        });
        assert_eq!(read(&look_alike(&server), "s3://b/k").await.map_err(|problem| problem.code), expected, "{error}");
    }
}

#[tokio::test]
async fn a_redirect_carries_no_credentials_to_another_server() {
    let elsewhere = echo();
    let target = elsewhere.url("/moved");
    let server = Server::new(move |_| Answer::new(307, "").with("Location", target.as_str()));
    read(&look_alike(&server), "s3://b/k").await.unwrap_err();
    read(&azure(&server, &issuer("3600"), &[]), "azureblob://a/b/c").await.unwrap_err();
    assert!(elsewhere.asked().is_empty());
    assert_eq!(read(&stores(&[]), &format!("http://me:secret@{}/", server.address)).await, found("/moved "));
}

#[tokio::test]
async fn a_redirect_loop_or_one_to_a_file_is_final() {
    for (location, cause) in [("/again", "more than 10 redirects"), ("file:///none", "not an HTTP URL")] {
        let server = Server::new(move |_| Answer::new(301, "").with("Location", location));
        assert!(read(&stores(&[]), server.url("/").as_str()).await.unwrap_err().message.ends_with(cause));
    }
}

#[tokio::test]
async fn a_missing_azure_container_is_not_an_absent_blob() {
    for (error, expected) in [("BlobNotFound", Ok(None)), ("ContainerNotFound", Err(Code::StoreObjectMissing))] {
        let store = Server::new(move |_| Answer::new(404, "").with("x-ms-error-code", error));
        let read = read(&azure(&store, &issuer("3600"), &[]), "azureblob://a/b/c").await;
        assert_eq!(read.map_err(|problem| problem.code), expected);
    }
}

fn azure(store: &Server, issuer: &Server, more: &[(&str, &str)]) -> Stores {
    let (store, issuer) = (store.url("/base"), issuer.url(""));
    let login = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "app"), ("AZURE_CLIENT_SECRET", "secret")];
    let endpoints = [("AZURE_STORAGE_SERVICE_ENDPOINT", store.as_str()), ("AZURE_AUTHORITY_HOST", issuer.as_str())];
    stores(&[&login, &endpoints[..], more].concat())
}

#[tokio::test]
async fn both_azure_forms_name_the_same_blob() {
    let (store, issuer) = (echo(), issuer("3600"));
    let (new, old) = (azure(&store, &issuer, &[]), azure(&store, &issuer, &[("AZURE_STORAGE_ACCOUNT", "account")]));
    assert_eq!(read(&new, "azureblob://account/box/a/b").await, found("/base/box/a/b Bearer token-0"));
    assert_eq!(read(&old, "azureblob://box/a/b").await, found("/base/box/a/b Bearer token-1"));
    assert_eq!(read(&new, "azureblob://account/box").await.unwrap_err().code, Code::ConfigInvalid);
    let asked = &issuer.asked()[0];
    assert_eq!(
        (&*asked.target, &*form(asked)["scope"]),
        ("/tenant/oauth2/v2.0/token", "https://storage.azure.com/.default")
    );
}

#[tokio::test]
async fn a_token_is_kept_while_it_lasts() {
    for (life, second) in [("3600", "token-0"), ("0", "token-1")] {
        let stores = azure(&echo(), &issuer(life), &[]);
        read(&stores, "azureblob://a/b/c").await.unwrap();
        assert!(read(&stores, "azureblob://a/b/c").await.unwrap().unwrap().ends_with(second));
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_once() {
    for (accepted, expected) in
        [("Bearer token-1", Ok(Some(String::new()))), ("Bearer token-2", Err(Code::StoreDenied))]
    {
        let store = Server::new(move |asked| {
            Answer::new(if asked.header("authorization") == accepted { 200 } else { 401 }, "")
        });
        let read = read(&azure(&store, &issuer("3600"), &[]), "azureblob://a/b/c").await;
        assert_eq!(read.map_err(|problem| problem.code), expected);
    }
}

#[tokio::test]
async fn a_google_service_account_signs_for_its_token() {
    let (store, issuer, file) = (echo(), issuer("3600"), tempfile::NamedTempFile::new().unwrap());
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let account = json!({"type": "service_account", "client_email": "node@a.test", "private_key": key.serialize_pem(), "token_uri": issuer.url("/token")});
    fs::write(&file, account.to_string()).unwrap();
    let (path, host) = (file.path().to_str().unwrap(), store.address.to_string());
    let stores = stores(&[("GOOGLE_APPLICATION_CREDENTIALS", path), ("STORAGE_EMULATOR_HOST", &host)]);
    assert_eq!(read(&stores, "gs://b/a/c").await, found("/storage/v1/b/b/o/a%2Fc?alt=media Bearer token-0"));
    let form = form(&issuer.asked()[0]);
    let (message, signature) = form["assertion"].rsplit_once('.').unwrap();
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key_raw());
    public.verify(message.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    let claims: Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(message.split_once('.').unwrap().1).unwrap()).unwrap();
    assert_eq!((&claims["iss"], &claims["aud"]), (&account["client_email"], &account["token_uri"]));
}

fn keystone(swift: &Server) -> Server {
    let endpoint = |interface, region| json!({"interface": interface, "region": region, "url": swift.url(&format!("/{interface}-{region}"))});
    let endpoints = [endpoint("internal", "two"), endpoint("public", "one"), endpoint("public", "two")];
    let token = json!({"token": {"catalog": [{"type": "object-store", "endpoints": endpoints}]}}).to_string();
    Server::new(move |_| Answer::new(201, &token).with("X-Subject-Token", "token"))
}

fn login(keystone: &Server) -> Value {
    let asked = &keystone.asked()[0];
    assert_eq!(asked.target, "/v3/auth/tokens");
    serde_json::from_str::<Value>(&asked.body).unwrap()["auth"].take()
}

#[tokio::test]
async fn swift_logs_in_with_an_application_credential_and_no_scope() {
    let keystone = keystone(&echo());
    let stores = stores(&[
        ("OS_AUTH_URL", keystone.url("/v3/").as_str()),
        ("OS_APPLICATION_CREDENTIAL_ID", "id"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "secret"),
        ("OS_PROJECT_ID", "project"),
        ("OS_REGION_NAME", "'two'"),
    ]);
    assert_eq!(read(&stores, "swift://box/a/b").await, found("/public-two/box/a/b token"));
    let credential = json!({"id": "id", "secret": "secret"});
    assert_eq!(
        login(&keystone),
        json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
    );
}

#[tokio::test]
async fn swift_logs_in_with_the_credentials_file() {
    let (keystone, file) = (keystone(&echo()), tempfile::NamedTempFile::new().unwrap());
    let text = "user = me\npassword=\"p=w\"\n; a comment\ndomain_name=d\ntenant_name=t\ntenant_id=\n[Swift]\nregion=two\navailability=internal";
    fs::write(&file, format!("[Default]\nidentity={}\n{text}", keystone.url(""))).unwrap();
    let stores = stores(&[("OPENSTACK_CREDENTIAL_FILE", file.path().to_str().unwrap())]);
    assert_eq!(read(&stores, "swift://box/a").await, found("/internal-two/box/a token"));
    let login = login(&keystone);
    assert_eq!(
        login["identity"]["password"]["user"],
        json!({"name": "me", "password": "p=w", "domain": {"name": "d"}})
    );
    assert_eq!(login["scope"], json!({"project": {"name": "t", "domain": {"name": "d"}}}));
}

//! The call to a stand-in for the node bootstrapping API, and what becomes of its reply.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::gunzip;
use crate::mock::Mock;
use crate::program::{AKS, Desk, Ran};

const TOKEN: &str = "abcdef.0123456789abcdef";
const BEARER: &str = "eyJhbGciOi.bearer-marker";
const PLACEHOLDER: &str = "{{.TokenID}}.{{.TokenSecret}}";

fn call(desk: &Desk, endpoint: &str, options: &str) -> Command {
    let mut command = desk.command(&format!("{AKS} --endpoint {endpoint} --out out.json {options}"));
    command.env("KUBELET_BOOTSTRAP_TOKEN", TOKEN);
    command
}

fn reply(cse: &str, custom_data: impl AsRef<[u8]>) -> String {
    json!({"cse": cse, "customData": BASE64.encode(custom_data)}).to_string()
}

fn server(head: &str, body: &str) -> Mock {
    let server = Mock::start();
    server.on("GET ", head, body);
    server
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_printed_request_is_sent_and_the_token_stays_here() {
    let (desk, server) = (Desk::new(), server("200 OK", &reply(&format!("T={PLACEHOLDER}"), PLACEHOLDER)));
    desk.write("token", "other1.secret2\r\n");
    desk.write("cse", "readable by all");
    let options = "--token-file token --cse-out cse --custom-data-out data";
    let printed: Value =
        serde_json::from_str(Ran::of(call(&desk, &server.url, options).arg("--print-request")).text()).unwrap();
    assert!(server.seen("").is_empty() && !desk.path("out.json").exists());

    let ran = Ran::of(&mut call(&desk, &server.url, options));
    assert_eq!((ran.text(), ran.stderr.as_str()), ("", ""));
    let [request] = &server.seen(&format!("GET {} HTTP", printed["path"].as_str().unwrap()))[..] else { panic!() };
    let (head, body) = request.text.split_once("\r\n\r\n").unwrap();
    assert_eq!(serde_json::from_str::<Value>(body).unwrap(), printed["body"]);
    assert!(head.contains("content-type: application/json") && head.contains("accept: application/json"));
    assert!(!head.contains("authorization") && !request.text.contains("secret2"));

    assert_eq!((desk.read("cse"), desk.read("data")), ("T=other1.secret2".into(), BASE64.encode("other1.secret2")));
    for name in ["out.json", "cse", "data"] {
        assert_eq!(fs::metadata(desk.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn the_token_reaches_into_gzip_and_base64() {
    let script = |token: &str| format!("{}\nTOKEN={token}\n{}", "a b ".repeat(13), "c d ".repeat(40));
    let lines = |text: String| text.as_bytes().chunks(76).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n  ");
    let untouched = BASE64.encode(gzip("a script that has no placeholder"));
    let config = |token| format!("a: {token}\nb: {untouched}\nc: |\n  {}\nd: 1\n", lines(BASE64.encode(script(token))));
    let cse = format!("echo '{}' | base64 -d | gunzip", BASE64.encode(gzip(script(PLACEHOLDER))));

    let (desk, server) = (Desk::new(), server("200 OK", &reply(&cse, gzip(config(PLACEHOLDER)))));
    assert_eq!(Ran::of(&mut call(&desk, &server.url, "--cse-out cse --custom-data-out data")).text(), "");
    assert_eq!(gunzip(&BASE64.decode(desk.read("data")).unwrap()), config(TOKEN));
    assert_eq!(gunzip(&BASE64.decode(desk.read("cse").split('\'').nth(1).unwrap()).unwrap()), script(TOKEN));
}

#[test]
fn a_bad_reply_names_the_field_and_leaves_no_file() {
    let cases = [
        ("<html>".to_owned(), "body: not JSON"),
        (json!({"cse": 1, "customData": "AA=="}).to_string(), "cse: not a string"),
        (reply("true", &gzip(PLACEHOLDER)[..20]), "customData: damaged gzip"),
        (reply("true", gzip(vec![0; 17 << 20])), "customData: over 16 MiB"),
    ];
    for (body, mention) in cases {
        let desk = Desk::new();
        Ran::of(&mut call(&desk, &server("200 OK", &body).url, "")).assert_refused(mention);
        assert!(!desk.path("out.json").exists());
    }
}

#[test]
fn no_file_is_written_unless_all_can_be() {
    let (desk, server) = (Desk::new(), server("200 OK", &reply("true", "data")));
    let count = || fs::read_dir(desk.path("")).unwrap().count();
    let before = count();
    Ran::of(&mut call(&desk, &server.url, "--cse-out missing/cse")).assert_refused("missing/cse");
    assert_eq!(count(), before);
}

#[test]
fn a_bad_token_is_refused_before_the_call_and_not_shown() {
    let (desk, server) = (Desk::new(), server("200 OK", &reply("true", "data")));
    for token in ["", "marker", "marker.", "abc.marker;id", "abc.Marker", "a.b.marker", "a.b\nc.marker"] {
        let ran = Ran::of(call(&desk, &server.url, "").env("KUBELET_BOOTSTRAP_TOKEN", token));
        ran.assert_refused("KUBELET_BOOTSTRAP_TOKEN");
        assert!(!ran.stderr.contains("arker"), "{}", ran.stderr);
    }
    let ran = Ran::of(&mut call(&desk, &server.url, "--token-file abc.marker"));
    ran.assert_refused("No such file");
    assert!(!ran.stderr.contains("marker") && server.seen("").is_empty());
}

#[test]
fn only_passing_faults_are_tried_again_and_not_for_ever() {
    let desk = Desk::new();
    let elsewhere = server("200 OK", &reply("true", "data"));
    let redirect = format!("307 Moved\r\nlocation: {}", elsewhere.url);
    for (head, attempts) in [("503 Busy", 4), ("403 Forbidden", 1), ("404 Not Found", 1), (&redirect, 1)] {
        let server = server(head, &format!("you sent {BEARER}"));
        let ran = Ran::of(call(&desk, &server.url, "").env("NODEUPD_BEARER_TOKEN", BEARER));
        ran.assert_refused(&head[..3]);
        assert_eq!(server.seen("").len(), attempts, "{head}");
        assert!(!ran.stderr.contains("marker"), "{}", ran.stderr);
    }
    assert!(elsewhere.seen("").is_empty());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    Ran::of(&mut call(&desk, &endpoint, "--timeout 1")).assert_refused("no reply within 1s");
}

#[test]
fn a_bearer_token_goes_to_a_trusted_server_that_recovers() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config =
        Arc::new(config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    let (listener, api) = (TcpListener::bind("127.0.0.1:0").unwrap(), server("429 Slow Down", ""));
    let (endpoint, front) = (listener.local_addr().unwrap().to_string(), api.clone());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            front.serve(0, StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream));
            if !front.seen("").is_empty() {
                front.on("GET ", "200 OK", &reply("true", "data"));
            }
        }
    });

    let desk = Desk::new();
    desk.write("bearer", format!("{BEARER}\n"));
    desk.write("right.pem", identity.cert.pem());
    desk.write("wrong.pem", rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    let trusting = |ca| Ran::of(call(&desk, &endpoint, "--bearer-token-file bearer").env("SSL_CERT_FILE", ca));
    trusting("wrong.pem").assert_refused("certificate");
    assert!(api.seen("").is_empty());
    assert_eq!(trusting("right.pem").text(), "");
    assert_eq!(api.seen(&format!("authorization: Bearer {BEARER}\r\n")).len(), 2);

    // Were it sent, it would go to this proxy.
    let proxy = Mock::start();
    let mut plain = call(&desk, "http://api.invalid", "--bearer-token-file bearer");
    Ran::of(plain.env("HTTP_PROXY", &proxy.url)).assert_refused("only over HTTPS");
    assert!(proxy.seen("").is_empty());
}

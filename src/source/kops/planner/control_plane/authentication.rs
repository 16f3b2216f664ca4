//! How kube-apiserver knows users who have no certificate: OIDC, a webhook, and static tokens.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{api_server, component};
use crate::node::{guards, yaml};
use crate::plan::{Builder, File, Format, Owner};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, KUBERNETES_CA, Subject};
use crate::source::kops::schema::{Authentication, Oidc};
use crate::source::kops::settings::Settings;

pub const WEBHOOK_CONFIG: &str = "/etc/kubernetes/authn.config";

/// Old clusters have a token for each, in the secret of the same name.
pub const TOKEN_USERS: [&str; 9] = [
    "admin",
    "kube",
    "kube-proxy",
    "kubelet",
    "system:controller_manager",
    "system:dns",
    "system:logging",
    "system:monitoring",
    "system:scheduler",
];

const AWS: &str = "aws-iam-authenticator";
const AWS_UID: u32 = 10000;
/// Its DaemonSet mounts this path on every distribution.
const AWS_FOLDER: &str = "/srv/kubernetes/aws-iam-authenticator";

pub fn uses_webhook(authentication: &Authentication) -> bool {
    authentication.kopeio.is_some() || authentication.aws.is_some()
}

pub fn plan(cx: &Context, plan: &mut Builder, settings: &mut Settings) -> Result<()> {
    let authentication = &api_server::config(cx)?.authentication;
    set_oidc(&authentication.oidc, settings);
    if authentication.kopeio.is_some() {
        let server = json!({"server": "http://127.0.0.1:9001/hooks/authn"});
        plan.add(webhook_config(["v1", "Config"], "webhook", &server)?);
    } else if authentication.aws.is_some() {
        plan_aws(cx, plan)?;
        settings.set("authenticationTokenWebhookConfigFile", WEBHOOK_CONFIG);
    }
    let path = format!("{}/known_tokens.csv", api_server::folder(cx));
    plan.add(File::new(path, Format::Lines, tokens(cx)?).mode(0o600).secret());
    Ok(())
}

fn set_oidc(oidc: &Oidc, settings: &mut Settings) {
    let claims: Vec<_> = oidc.required_claims.iter().map(|(claim, value)| format!("{claim}={value}")).collect();
    settings.set("oidcClientID", &oidc.client_id);
    settings.set("oidcGroupsClaim", oidc.groups_claims.join(","));
    settings.set("oidcGroupsPrefix", &oidc.groups_prefix);
    settings.set("oidcIssuerURL", &oidc.issuer_url);
    settings.set("oidcRequiredClaim", claims);
    settings.set("oidcUsernameClaim", &oidc.username_claim);
    settings.set("oidcUsernamePrefix", &oidc.username_prefix);
}

fn plan_aws(cx: &Context, plan: &mut Builder) -> Result<()> {
    let trust = STANDARD.encode(cx.ca(KUBERNETES_CA)?);
    let server = json!({"server": "https://127.0.0.1:21362/authenticate", "certificate-authority-data": trust});
    // The empty type is what nodes set up by kops have, so taking one over changes nothing.
    plan.add(webhook_config(["", ""], AWS, &server)?.mode(0o600));
    component::add_user(plan, AWS, AWS_UID, Some(AWS_FOLDER));
    let issued = cx.certificate(plan, AWS, KUBERNETES_CA, Subject::server(AWS).names(["localhost", "127.0.0.1"]))?;
    let owner = Owner::user_and_group(AWS, AWS);
    plan.add(issued.certificate_file(format!("{AWS_FOLDER}/cert.pem")).mode(0o600).owner(owner.clone()));
    plan.add(issued.key_file(format!("{AWS_FOLDER}/key.pem")).owner(owner));
    guards::daemon_set_reads(plan, AWS, AWS_FOLDER);
    Ok(())
}

/// A kubeconfig without credentials.
fn webhook_config([version, kind]: [&str; 2], name: &str, server: &Value) -> Result<File> {
    let config = json!({
        "apiVersion": version,
        "kind": kind,
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": "kube-apiserver", "user": {}}],
        "contexts": [{"name": "webhook", "context": {"cluster": name, "user": "kube-apiserver"}}],
        "current-context": "webhook",
    });
    Ok(File::new(WEBHOOK_CONFIG, Format::Yaml, yaml::to_string(&config)?))
}

fn tokens(cx: &Context) -> Result<String> {
    let mut lines = Vec::new();
    for user in TOKEN_USERS {
        let Some(token) = cx.secret(user)? else { continue };
        let not_text = |_| Problem::new(Code::ConfigInvalid, format!("the secret {user} is not text"));
        let token = csv_field(&String::from_utf8(token).map_err(not_text)?);
        let groups = if user == "admin" { ",system:masters" } else { "" };
        lines.push(format!("{token},{user},{user}{groups}"));
    }
    Ok(lines.join("\n"))
}

/// Unquoted, a comma or a line break in a token would choose the user that it stands for.
fn csv_field(text: &str) -> String {
    if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.to_owned() }
}

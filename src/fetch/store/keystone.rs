//! Logs in to OpenStack's identity service (API v3), and finds Swift in its catalogue.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use url::Url;

use super::token::{Grant, ISSUER};
use super::{Context, beneath, endpoint, file};
use crate::fetch::http::shown;
use crate::fetch::retry::{self, Reply};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

/// Where kops' credentials file keeps what each variable says. The first that is set wins.
const FILE_KEYS: [(&str, &str); 13] = [
    ("OS_AUTH_URL", "Default.identity"),
    ("OS_USERNAME", "Default.user"),
    ("OS_USERID", "Default.user_id"),
    ("OS_PASSWORD", "Default.password"),
    ("OS_DOMAIN_ID", "Default.domain_id"),
    ("OS_DOMAIN_NAME", "Default.domain_name"),
    ("OS_TENANT_ID", "Default.tenant_id"),
    ("OS_TENANT_NAME", "Default.tenant_name"),
    ("OS_REGION_NAME", "Global.region"),
    ("OS_REGION_NAME", "Swift.region"),
    ("OS_INTERFACE", "Swift.availability"),
    ("OS_SERVICE_TYPE", "Swift.service_type"),
    ("OS_SERVICE_NAME", "Swift.service_name"),
];

#[derive(Clone, PartialEq)]
pub struct Session {
    pub token: Secret<String>,
    pub storage: Url,
}

/// The variables, and beneath them the file, which is read only if they name no identity service.
struct Settings<'a> {
    context: &'a Context,
    file: BTreeMap<String, String>,
}

impl<'a> Settings<'a> {
    async fn read(context: &'a Context) -> Result<Self> {
        if context.variable("OS_AUTH_URL").is_some() {
            return Ok(Self { context, file: BTreeMap::new() });
        }
        let path =
            context.variable("OPENSTACK_CREDENTIAL_FILE").unwrap_or_else(|| context.at_home(".openstack/config"));
        let missing = || file::no_credentials(&path).at("OS_AUTH_URL is not set");
        Ok(Self { context, file: ini(&file::credentials(&path).await?.ok_or_else(missing)?) })
    }

    fn get(&self, name: &str) -> Option<String> {
        let mut keys = FILE_KEYS.iter().filter(|(variable, _)| *variable == name);
        keys.find_map(|(_, key)| self.file.get(*key).cloned()).or_else(|| self.context.variable(name))
    }

    fn required(&self, name: &str) -> Result<String> {
        self.get(name).map_or_else(|| self.context.required(name), Ok)
    }

    /// Keystone takes a domain by its ID or by its name.
    fn domain(&self, of: &str) -> Value {
        let by = |prefix: &str, field: &str| {
            self.get(&format!("{prefix}_DOMAIN_{}", field.to_uppercase())).map(|value| json!({field: value}))
        };
        let given = ["OS", of].into_iter().find_map(|prefix| by(prefix, "id").or_else(|| by(prefix, "name")));
        given.unwrap_or_else(|| json!({"id": "default"}))
    }

    fn user(&self) -> Result<Value> {
        Ok(match self.get("OS_USERID") {
            Some(id) => json!({"id": id}),
            None => json!({"name": self.required("OS_USERNAME")?, "domain": self.domain("OS_USER")}),
        })
    }

    fn auth(&self) -> Result<Value> {
        // An application credential is bound to its project, and Keystone refuses a scope beside it.
        if let (Some(secret), None) = (self.get("OS_APPLICATION_CREDENTIAL_SECRET"), self.get("OS_PASSWORD")) {
            let credential =
                match (self.get("OS_APPLICATION_CREDENTIAL_NAME"), self.get("OS_APPLICATION_CREDENTIAL_ID")) {
                    (Some(name), None) => json!({"name": name, "user": self.user()?, "secret": secret}),
                    _ => json!({"id": self.required("OS_APPLICATION_CREDENTIAL_ID")?, "secret": secret}),
                };
            return Ok(
                json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}),
            );
        }
        let user = with(self.user()?, "password", self.required("OS_PASSWORD")?.into());
        let auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
        let project =
            |field: &str| self.get(&format!("OS_PROJECT_{field}")).or(self.get(&format!("OS_TENANT_{field}")));
        Ok(match (project("ID"), project("NAME")) {
            (Some(id), _) => with(auth, "scope", json!({"project": {"id": id}})),
            (_, Some(name)) => {
                with(auth, "scope", json!({"project": {"name": name, "domain": self.domain("OS_PROJECT")}}))
            }
            _ => auth,
        })
    }
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.insert(key.to_owned(), value);
    }
    object
}

/// The values that are not empty, by `Section.key`.
fn ini(text: &str) -> BTreeMap<String, String> {
    let (mut section, mut values) = ("", BTreeMap::new());
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
    {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name.trim();
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            values.insert(format!("{section}.{}", key.trim()), unquoted(value.trim()).to_owned());
        }
    }
    values.retain(|_, value| !value.is_empty());
    values
}

fn unquoted(text: &str) -> &str {
    ['"', '\'', '`'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

#[derive(Deserialize)]
struct Answer {
    token: Token,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Token {
    issued_at: String,
    expires_at: String,
    catalog: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    r#type: String,
    name: Option<String>,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl Token {
    fn life(&self) -> Option<Duration> {
        let time = |text| OffsetDateTime::parse(text, &Rfc3339).ok();
        (time(&self.expires_at)? - time(&self.issued_at)?).try_into().ok()
    }

    fn storage(&self, settings: &Settings<'_>) -> Result<Url> {
        let kind = settings.get("OS_SERVICE_TYPE").unwrap_or_else(|| "object-store".to_owned());
        let interface = settings.get("OS_INTERFACE").unwrap_or_else(|| "public".to_owned());
        let (name, region) = (settings.get("OS_SERVICE_NAME"), settings.get("OS_REGION_NAME"));
        let region = region.as_deref().map(unquoted);
        let found = (self.catalog.iter())
            .filter(|service| service.r#type == kind && (name.is_none() || service.name == name))
            .flat_map(|service| &service.endpoints)
            .filter(|it| it.interface == interface.trim_end_matches("URL"))
            .find(|it| region.is_none() || it.region.as_deref() == region || it.region_id.as_deref() == region);
        let missing = format!("the catalogue has no {interface} {kind} in {}", region.unwrap_or("any region"));
        endpoint(&found.ok_or_else(|| Problem::new(Code::StoreUnreachable, missing))?.url, "https")
    }
}

pub async fn log_in(context: &Context, client: &Client) -> Result<Grant<Session>> {
    let settings = Settings::read(context).await?;
    let base = endpoint(&settings.required("OS_AUTH_URL")?, "https").map_err(|problem| problem.at("OS_AUTH_URL"))?;
    let versioned = base.path().trim_end_matches('/').ends_with("/v3");
    let url = beneath(&base, if versioned { "auth/tokens" } else { "v3/auth/tokens" });
    let reply = retry::require(&ISSUER, client.post(url).json(&json!({"auth": settings.auth()?}))).await?;
    session(&reply, &settings).map_err(|problem| problem.at(shown(&reply.url)))
}

fn session(reply: &Reply, settings: &Settings<'_>) -> Result<Grant<Session>> {
    let (Some(secret), Ok(Answer { token })) = (reply.header("x-subject-token"), serde_json::from_slice(&reply.body))
    else {
        return Err(Problem::new(Code::CredentialsUnavailable, "the reply is not a Keystone v3 token"));
    };
    let storage = settings.context.endpoint("OS_STORAGE_URL", "https")?.map_or_else(|| token.storage(settings), Ok)?;
    Ok(Grant { value: Session { token: Secret::new(secret.to_owned()), storage }, life: token.life() })
}

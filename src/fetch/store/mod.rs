//! Reads objects from every kind of store that kops keeps its state in.

mod azure;
mod file;
mod gcs;
mod keystone;
mod location;
mod remembered;
mod s3;
mod swift;
#[cfg(test)]
mod tests;
mod token;

use std::sync::{Arc, Mutex};

pub use location::Location;
use location::{Object, Place, Protocol};
use remembered::Remembered;
use reqwest::header::{HeaderValue, IF_NONE_MATCH};
use reqwest::{RequestBuilder, StatusCode};
use url::Url;

use super::http::Http;
use super::retry::{self, Reply, Service, Verdict};
use crate::cloud::aws::Aws;
use crate::cloud::{Provider, metadata};
use crate::guarded::Guarded;
use crate::problem::{Code, OrProblem, Problem, Result};

/// Configs, keysets and manifests are tens of KiB.
const LARGEST_OBJECT: usize = crate::input::limits::SIZE;

const WEB: Service = Service {
    redirects: true,
    ..service(|reply| match reply.status {
        StatusCode::GONE => Verdict::Absent,
        _ => by_status(reply),
    })
};

const fn service(judge: fn(&Reply) -> Verdict) -> Service {
    Service { limit: LARGEST_OBJECT, ..Service::new(Code::StoreUnreachable, judge) }
}

fn by_status(reply: &Reply) -> Verdict {
    let denied = matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    retry::by_status(reply, if denied { Code::StoreDenied } else { Code::StoreUnreachable })
}

/// A store's verdict on credentials that may only have run out. They are then renewed, and tried once more.
const STALE_CREDENTIALS: Verdict = Verdict::Final(Code::CredentialsUnavailable);

type Variables = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// What every store works with.
struct Context {
    http: Http,
    aws: Arc<Aws>,
    variables: Variables,
}

impl Context {
    fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name)
    }

    fn required(&self, name: &str) -> Result<String> {
        self.variable(name).ok_or_else(|| Problem::new(Code::CredentialsUnavailable, format!("{name} is not set")))
    }

    /// The URL in a variable, which may leave out the scheme.
    fn endpoint(&self, name: &str, scheme: &str) -> Result<Option<Url>> {
        self.variable(name).map(|text| endpoint(&text, scheme).map_err(|problem| problem.at(name))).transpose()
    }

    /// A file in the home folder. systemd sets no `HOME` for a unit without `User=`.
    fn at_home(&self, path: &str) -> String {
        format!("{}/{path}", self.variable("HOME").as_deref().unwrap_or("/root"))
    }

    async fn metadata(&self, provider: Provider, path: &str) -> Result<Option<Vec<u8>>> {
        match provider {
            Provider::Aws => self.aws.metadata(path).await,
            _ => metadata::Service::new(provider, &self.http).get(path).await,
        }
    }
}

fn endpoint(text: &str, scheme: &str) -> Result<Url> {
    let text = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
    let url = Url::parse(&text).or_problem(Code::ConfigInvalid, "not a URL")?;
    let web = matches!(url.scheme(), "http" | "https");
    if web { Ok(url) } else { Err(Problem::new(Code::ConfigInvalid, "not an http:// or https:// URL")) }
}

/// Adds a path that is already encoded, keeping the one that the endpoint has.
fn beneath(endpoint: &Url, path: &str) -> Url {
    let mut url = endpoint.clone();
    url.set_path(&format!("{}/{path}", endpoint.path().trim_end_matches('/')));
    url
}

/// Asks for the object only if it is no longer the version with this tag.
fn unless(request: RequestBuilder, tag: Option<&HeaderValue>) -> RequestBuilder {
    match tag {
        Some(tag) => request.header(IF_NONE_MATCH, tag),
        None => request,
    }
}

/// Keep one for as long as the process runs: it holds tokens, buckets' regions and the versions last read.
pub struct Stores {
    context: Context,
    remembered: Mutex<Remembered>,
    s3: s3::S3,
    gcs: gcs::Gcs,
    azure: azure::Azure,
    swift: swift::Swift,
}

impl Stores {
    pub fn new(http: Http, aws: Arc<Aws>) -> Self {
        Self::with_variables(http, aws, Box::new(super::variable))
    }

    fn with_variables(http: Http, aws: Arc<Aws>, variables: Variables) -> Self {
        Self {
            context: Context { http, aws, variables },
            remembered: Mutex::default(),
            s3: s3::S3::default(),
            gcs: gcs::Gcs::default(),
            azure: azure::Azure::default(),
            swift: swift::Swift::default(),
        }
    }

    /// `None` if the store says that there is no such object. A problem's message starts with the location.
    pub async fn read(&self, location: &Location) -> Result<Option<Vec<u8>>> {
        let read = match &location.0 {
            Place::File(path) => return file::read(path.clone()).await,
            Place::Web(url) => {
                let client = self.context.http.proxied().map_err(|problem| problem.at(location))?;
                let get = |tag: Option<HeaderValue>| retry::send(&WEB, unless(client.get(url.clone()), tag.as_ref()));
                return self.conditionally(location, get).await;
            }
            Place::Metadata { provider, path, .. } => self.context.metadata(*provider, path).await,
            Place::Object(object) => self.conditionally(location, |tag| self.object(object, tag)).await,
        };
        read.map_err(|problem| problem.at(location))
    }

    async fn conditionally<F: Future<Output = Result<Option<Reply>>>>(
        &self,
        location: &Location,
        get: impl FnOnce(Option<HeaderValue>) -> F,
    ) -> Result<Option<Vec<u8>>> {
        let known = self.remembered.held().get(location);
        let reply = get(known.as_ref().map(|known| known.tag.clone())).await?;
        match (reply, known) {
            (Some(reply), Some(known)) if reply.status == StatusCode::NOT_MODIFIED => Ok(Some(known.body.clone())),
            (Some(reply), _) if !matches!(reply.status.as_u16(), 200 | 203) => {
                let cause =
                    format!("{}: answered {} and not with the object", super::http::shown(&reply.url), reply.status);
                Err(Problem::new(Code::StoreUnreachable, cause))
            }
            (reply, _) => {
                let reply = reply.map(decoded).transpose()?;
                self.remembered.held().set(location, reply.as_ref());
                Ok(reply.map(|reply| reply.body))
            }
        }
    }

    async fn object(&self, object: &Object, tag: Option<HeaderValue>) -> Result<Option<Reply>> {
        if object.key.is_empty() {
            return Err(Problem::new(Code::ConfigInvalid, "names no object"));
        }
        let (context, tag) = (&self.context, tag.as_ref());
        match object.protocol {
            Protocol::S3 | Protocol::LikeS3 => self.s3.get(context, object, tag).await,
            Protocol::Gcs => self.gcs.get(context, object, tag).await,
            Protocol::AzureBlob => self.azure.get(context, object, tag).await,
            Protocol::Swift => self.swift.get(context, object, tag).await,
        }
    }
}

/// An object that was stored with `Content-Encoding: gzip` is served so, whatever the request accepts.
fn decoded(mut reply: Reply) -> Result<Reply> {
    if reply.header("content-encoding").is_some_and(|encoding| encoding.eq_ignore_ascii_case("gzip")) {
        let inflated = crate::input::read_all(flate2::bufread::MultiGzDecoder::new(reply.body.as_slice()));
        reply.body = inflated.or_problem(Code::StoreUnreachable, super::http::shown(&reply.url))?;
    }
    Ok(reply)
}

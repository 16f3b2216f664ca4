//! AWS's query protocol, which EC2 and Auto Scaling speak: a signed form in, XML out.

use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use url::form_urlencoded::Serializer;

use super::{Aws, endpoint, sign};
use crate::fetch::retry::{self, Reply, Service, Verdict};
use crate::problem::{Code, OrProblem, Result};

const FAILED: Code = Code::CloudApiFailed;
pub const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
pub const SERVICE: Service = Service::new(FAILED, judge);

/// AWS sends most of these with status 400.
const LATER: [&str; 9] = [
    "EC2ThrottledException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "ResourceContention",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

pub struct Api {
    name: &'static str,
    version: &'static str,
}

pub const EC2: Api = Api { name: "ec2", version: "2016-11-15" };
pub const AUTO_SCALING: Api = Api { name: "autoscaling", version: "2011-01-01" };

pub fn judge(reply: &Reply) -> Verdict {
    // In JSON, the code may follow a namespace and a `#`.
    let passing = |code: String| code.rsplit('#').next().is_some_and(|code| LATER.contains(&code));
    match retry::by_status(reply, FAILED) {
        Verdict::Final(_) if reply.error_code().is_some_and(passing) => Verdict::Later,
        verdict => verdict,
    }
}

impl Aws {
    pub(super) async fn ask<T: DeserializeOwned>(&self, api: &Api, action: &str, with: &[(&str, &str)]) -> Result<T> {
        let reply = self.call(&SERVICE, api, action, with).await?;
        let place = format!("{}:{action}: unexpected reply", api.name);
        quick_xml::de::from_reader(&reply.body[..]).or_problem(FAILED, place)
    }

    pub(super) async fn call(
        &self,
        service: &Service,
        api: &Api,
        action: &str,
        with: &[(&str, &str)],
    ) -> Result<Reply> {
        let place = format!("{}:{action}", api.name);
        let (region, credentials) = tokio::try_join!(self.instance_region(), self.credentials())?;
        let named = [("Action", action), ("Version", api.version)];
        let form = Serializer::new(String::new()).extend_pairs(named).extend_pairs(with).finish();
        let client = self.http.proxied()?;
        let request = client.post(endpoint(api.name, &region)?).header(CONTENT_TYPE, FORM).body(form);
        let mut request = request.build().map_err(reqwest::Error::without_url).or_problem(FAILED, &place)?;
        sign(&mut request, &credentials, api.name, &region)?;
        let reply = retry::require(service, RequestBuilder::from_parts(client, request)).await;
        if reply.is_err() {
            // They may have been revoked, or their role replaced.
            self.forget_credentials().await;
        }
        reply.map_err(|problem| problem.at(place))
    }
}

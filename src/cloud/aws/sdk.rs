//! Sends the AWS SDK's requests through nodeupd's HTTP clients and retry policy.

use std::error::Error;
use std::fmt;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;

use crate::fetch::http::Http;
use crate::fetch::retry::{self, Service};
use crate::problem::{Code, Problem};

pub fn client(http: &Http, service: Service) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(Connector { http: http.clone(), service });
    http_client_fn(move |_, _| connector.clone())
}

/// The problem that the SDK wrapped, or else a new one from the SDK's own words.
pub fn problem(code: Code, error: &(dyn Error + 'static)) -> Problem {
    let layers = || std::iter::successors(Some(error), |&error| error.source());
    let ours = layers().find_map(|layer| layer.downcast_ref::<Problem>()).cloned();
    ours.unwrap_or_else(|| Problem::new(code, layers().map(ToString::to_string).collect::<Vec<_>>().join(": ")))
}

#[derive(Clone)]
struct Connector {
    http: Http,
    service: Service,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, Box<dyn Error + Send + Sync>> {
        let (head, body) = request.try_into_http1x()?.into_parts();
        // Whatever a credential provider asks outside STS is the machine's own metadata or container endpoint.
        let client = if head.method == http::Method::POST { self.http.proxied()? } else { self.http.direct()? };
        let request = client.request(head.method, head.uri.to_string()).headers(head.headers);
        let reply = retry::require(&self.service, request.body(body.bytes().unwrap_or_default().to_vec())).await?;
        let mut response = http::Response::new(SdkBody::from(reply.body));
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response.try_into()?)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = self.clone().send(request);
        HttpConnectorFuture::new(async { sending.await.map_err(|error| ConnectorError::other(error, None)) })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

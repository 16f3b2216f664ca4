//! EKS's DescribeCluster, which the generator of user data calls from outside the cluster.

use reqwest::RequestBuilder;

use super::{Aws, endpoint, query, sign};
use crate::fetch::retry;
use crate::problem::{Code, OrProblem, Problem, Result};

const PLACE: &str = "eks:DescribeCluster";

impl Aws {
    /// The reply's JSON. Without a `region` it is the environment's; no metadata service is asked for one.
    pub async fn describe_cluster(&self, name: &str, region: Option<&str>) -> Result<String> {
        let failed = |cause| Problem::new(Code::CloudApiFailed, cause).at(PLACE);
        let region = region.map(str::to_owned).or_else(super::configured_region);
        let region = region.ok_or_else(|| failed("no region: set metadata.region or AWS_REGION"))?;
        let mut url = endpoint("eks", &region)?;
        url.path_segments_mut()
            .map_err(|()| failed("the endpoint takes no path"))?
            .pop_if_empty()
            .extend(["clusters", name]);
        let credentials = self.credentials().await?;
        let client = self.http.proxied()?;
        let request = client.get(url).build().map_err(reqwest::Error::without_url);
        let mut request = request.or_problem(Code::CloudApiFailed, PLACE)?;
        sign(&mut request, &credentials, "eks", &region)?;
        let reply = retry::require(&query::SERVICE, RequestBuilder::from_parts(client, request)).await;
        String::from_utf8(reply.map_err(|problem| problem.at(PLACE))?.body).or_problem(Code::CloudApiFailed, PLACE)
    }
}

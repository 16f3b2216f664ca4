//! Where an AWS service is. Services are named as in their host names: `ec2`, `autoscaling`.

use url::Url;

use super::is_set;
use crate::cloud::metadata::endpoint_variable;
use crate::problem::{Code, OrProblem, Problem, Result};

/// The partitions that are not under amazonaws.com, by the start of their regions' names.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
];

pub fn dns_suffix(region: &str) -> &'static str {
    PARTITIONS.iter().find(|(start, _)| region.starts_with(start)).map_or("amazonaws.com", |(_, suffix)| suffix)
}

/// `AWS_ENDPOINT_URL_<SERVICE>`, or else `AWS_ENDPOINT_URL`.
pub fn endpoint_override(service: &str) -> Result<Option<Url>> {
    if is_set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") {
        return Ok(None);
    }
    let id = if service == "autoscaling" { "AUTO_SCALING".to_owned() } else { service.to_uppercase() };
    match endpoint_variable(&format!("AWS_ENDPOINT_URL_{id}"))? {
        None => endpoint_variable("AWS_ENDPOINT_URL"),
        found => Ok(found),
    }
}

pub fn endpoint(service: &str, region: &str) -> Result<Url> {
    endpoint_override(service)?.map_or_else(|| regional(service, region), Ok)
}

pub fn parse_region(region: &str) -> Result<String> {
    if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Problem::new(Code::CloudApiFailed, format!("{region:?} is not an AWS region")));
    }
    Ok(region.to_owned())
}

fn regional(service: &str, region: &str) -> Result<Url> {
    let region = &parse_region(region)?;
    Url::parse(&format!("https://{service}.{region}.{}/", dns_suffix(region))).or_problem(Code::CloudApiFailed, region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_its_domain() {
        for (region, host) in [
            ("eu-west-1", "sts.eu-west-1.amazonaws.com"),
            ("us-gov-west-1", "sts.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", "sts.cn-north-1.amazonaws.com.cn"),
            ("us-isob-east-1", "sts.us-isob-east-1.sc2s.sgov.gov"),
            ("eusc-de-east-1", "sts.eusc-de-east-1.amazonaws.eu"),
        ] {
            assert_eq!(regional("sts", region).unwrap().host_str(), Some(host));
        }
    }

    #[test]
    fn a_region_cannot_name_another_host() {
        assert!(regional("sts", "example.com/").is_err());
    }
}

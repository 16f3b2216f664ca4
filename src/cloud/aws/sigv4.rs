//! Signs requests with AWS Signature Version 4.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningInstructions,
    SigningSettings, UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::Request;
use reqwest::header::HeaderValue;

use crate::problem::{Code, OrProblem, Result};

const PLACE: &str = "signing an AWS request";

/// Signs the request's URL, body and present headers.
pub fn sign(request: &mut Request, credentials: &Credentials, service: &str, region: &str) -> Result<()> {
    Signer { credentials, service, region, time: SystemTime::now() }.sign(request)
}

pub(super) struct Signer<'a> {
    pub credentials: &'a Credentials,
    pub service: &'a str,
    pub region: &'a str,
    pub time: SystemTime,
}

impl Signer<'_> {
    pub fn sign(&self, request: &mut Request) -> Result<()> {
        let mut settings = SigningSettings::default();
        if self.service == "s3" {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let instructions = self.instructions(request, settings).or_problem(Code::CredentialsUnavailable, PLACE)?;
        for header in instructions.into_parts().0 {
            let mut value = HeaderValue::from_str(header.value()).or_problem(Code::CredentialsUnavailable, PLACE)?;
            value.set_sensitive(true);
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }

    /// Puts the signature in the query.
    pub fn presign(&self, request: &mut Request, lifetime: Duration) -> Result<()> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(lifetime);
        let instructions = self.instructions(request, settings).or_problem(Code::CredentialsUnavailable, PLACE)?;
        request.url_mut().query_pairs_mut().extend_pairs(instructions.params());
        Ok(())
    }

    fn instructions(&self, request: &Request, settings: SigningSettings) -> anyhow::Result<SigningInstructions> {
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder().identity(&identity).region(self.region).name(self.service);
        let parameters = parameters.time(self.time).settings(settings).build()?.into();
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        Ok(aws_sigv4::http_request::sign(signable, &parameters)?.into_parts().0)
    }
}

//! Finds the real cause under the layers of an HTTP client's error.

use std::error::Error;
use std::io;

use rustls::CertificateError;

use super::{Failure, Service};
use crate::problem::Code;

/// The innermost error. The layers above it only say "error sending request", and hold the whole URL.
pub fn cause(error: &reqwest::Error) -> String {
    layers(error).skip(1).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

pub fn layers<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub fn transport_failure(service: &Service, error: &reqwest::Error, proxy: Option<String>) -> Failure {
    let message = cause(error);
    match (layers(error).find_map(|layer| layer.downcast_ref::<rustls::Error>()), proxy) {
        (Some(rustls::Error::InvalidCertificate(fault)), _) => certificate_failure(service, fault, message),
        (None, Some(proxy)) if error.is_connect() => {
            // hyper's type for a refused CONNECT is private, so only its text tells a 407 from the rest.
            if message.contains("authorization required") {
                return Failure::lasting(
                    Code::ProxyFailed,
                    format!("proxy {proxy}: 407 Proxy Authentication Required"),
                );
            }
            Failure::passing(Code::ProxyFailed, format!("proxy {proxy}: {message}"))
        }
        _ if error.is_builder() => Failure::lasting(service.unreachable, message),
        _ => Failure::passing(service.unreachable, message),
    }
}

fn certificate_failure(service: &Service, fault: &CertificateError, message: String) -> Failure {
    match fault {
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            Failure::lasting(Code::ClockSkew, format!("this machine's clock seems to be behind: {message}"))
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            Failure::lasting(service.untrusted, format!("{message}; or this machine's clock is ahead"))
        }
        _ => Failure::lasting(service.untrusted, message),
    }
}

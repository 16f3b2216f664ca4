//! A whole HTTP reply, and what can be read from it whichever service sent it.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use url::Url;

use crate::secret::shapes;

/// The smallest skew for which a service refuses a signature: kops-controller's. AWS and Azure allow 15 minutes.
const TOLERATED_SKEW: Duration = Duration::from_secs(300);
const LONGEST_REASON: usize = 300;

/// Not `Debug`: any part but the status may be secret.
pub struct Reply {
    /// Where it came from, after any redirect.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The service's own name for an error, such as `NoSuchKey` or `Throttling`, from an XML or JSON body.
    pub fn error_code(&self) -> Option<String> {
        self.field("Code", &["/error/code", "/error", "/__type", "/code"])
    }

    /// The status, with the reason that the service gave. The body of a success is never quoted.
    pub fn describe(&self) -> String {
        let mut parts = vec![self.status.to_string()];
        if !self.status.is_success() {
            let pointers = ["/error/message", "/error_description", "/message", "/Message"];
            parts.extend(self.error_code());
            parts.extend(self.field("Message", &pointers).or_else(|| self.plain_text()));
        }
        // Servers like to repeat the request in their errors.
        let mut text = parts.join(": ");
        let query = self.url.query().unwrap_or_default();
        for pair in query.split('&').filter(|pair| pair.contains('=')) {
            text = text.replace(pair, "…");
        }
        for (_, value) in self.url.query_pairs().filter(|(_, value)| value.len() >= 16) {
            text = text.replace(&*value, "…");
        }
        shapes::clean(&text).chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_REASON).collect()
    }

    /// An XML element's text, or the first of some JSON pointers that leads to a string.
    pub fn field(&self, element: &str, pointers: &[&str]) -> Option<String> {
        if let Ok(json) = serde_json::from_slice::<serde_json::Value>(&self.body) {
            return pointers.iter().find_map(|pointer| Some(json.pointer(pointer)?.as_str()?.to_owned()));
        }
        let (_, rest) = str::from_utf8(&self.body).ok()?.split_once(&format!("<{element}>"))?;
        let text = rest.split(['<', '\n']).next()?;
        Some(quick_xml::escape::unescape(text).map_or_else(|_| text.to_owned(), Into::into))
    }

    fn plain_text(&self) -> Option<String> {
        let line = str::from_utf8(&self.body).ok()?.trim_start_matches('\u{feff}').trim().lines().next()?;
        (!line.starts_with(['<', '{', '['])).then(|| line.to_owned())
    }

    fn date(&self, header: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(header)?).ok()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        if let Ok(seconds) = self.header("retry-after")?.trim().parse() {
            return Some(Duration::from_secs(seconds));
        }
        // Measured on the server's clock, in case ours is wrong.
        self.date("retry-after")?.duration_since(self.date("date").unwrap_or_else(SystemTime::now)).ok()
    }

    /// Says how far off the clock is, if this is a refusal that a wrong clock would explain.
    pub fn clock_skew(&self) -> Option<String> {
        let (skew, direction) = match self.date("date")?.elapsed() {
            Ok(skew) => (skew, "ahead of"),
            Err(error) => (error.duration(), "behind"),
        };
        (matches!(self.status.as_u16(), 400 | 401 | 403) && skew > TOLERATED_SKEW)
            .then(|| format!("this machine's clock is {} s {direction} the server's", skew.as_secs()))
    }
}

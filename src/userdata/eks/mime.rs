//! The MIME framing around the parts.

use crate::digest::Hasher;

/// As many as eksctl's random boundary has.
const BOUNDARY_DIGITS: usize = 60;

pub enum Part {
    Script(String),
    Boothook(String),
    NodeConfig(String),
}

impl Part {
    /// eksctl writes a script's charset as a second `Content-Type` line. Readers take the first.
    fn headers_and_body(&self) -> (&'static str, &str) {
        match self {
            Self::Script(body) => ("Content-Type: text/x-shellscript\r\nContent-Type: charset=\"us-ascii\"", body),
            Self::Boothook(body) => ("Content-Type: text/cloud-boothook\r\nContent-Type: charset=\"us-ascii\"", body),
            Self::NodeConfig(body) => ("Content-Type: application/node.eks.aws", body),
        }
    }
}

pub fn document(parts: &[Part]) -> String {
    if parts.is_empty() {
        return String::new();
    }
    // A digest of the bodies is the same on every run, and no body can contain it.
    let mut hasher = Hasher::default();
    parts.iter().for_each(|part| hasher.field(part.headers_and_body().1));
    let boundary: String = hasher.finish().to_string().chars().take(BOUNDARY_DIGITS).collect();
    let framed = parts.iter().map(Part::headers_and_body);
    let framed: String = framed.map(|(headers, body)| format!("--{boundary}\r\n{headers}\r\n\r\n{body}\r\n")).collect();
    format!("MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary={boundary}\r\n\r\n{framed}--{boundary}--\r\n")
}

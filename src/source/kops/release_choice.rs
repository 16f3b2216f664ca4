//! Which kops release wrote a config. Neither document says, and the same config means different nodes in each.

use super::release::Release;
use super::schema::NodeupConfig;
use super::snapshot::ChosenRelease;
use crate::input;

pub fn from_setting(release: Release) -> ChosenRelease {
    ChosenRelease { release, reason: "set by kops.release".to_owned() }
}

/// The user data is from the instance's launch, so a config that only another release can have written overrules it.
pub fn choose(user_data: Option<&[u8]>, config: &NodeupConfig) -> ChosenRelease {
    match user_data.and_then(in_user_data).filter(|release| release.could_write(config)) {
        Some(release) => ChosenRelease { release, reason: "from the nodeup URL in the user data".to_owned() },
        None => {
            let (release, reason) = Release::guess(config);
            ChosenRelease { release, reason }
        }
    }
}

/// The version in a line such as `NODEUP_URL_AMD64=https://…/kops/1.35.2/linux/amd64/nodeup,…`.
fn in_user_data(user_data: &[u8]) -> Option<Release> {
    let plain = input::unwrap(user_data).ok()?;
    let text = String::from_utf8_lossy(&plain);
    let lists = text.lines().filter_map(|line| line.trim_start().strip_prefix("NODEUP_URL")?.split_once('='));
    let urls = lists.flat_map(|(_, list)| list.trim_matches(['"', '\'', ' ']).split(','));
    // The version stands right before the file, or before `linux/<arch>`. A number further up is the mirror's own.
    urls.filter_map(|url| url.rsplit('/').skip(1).find(|part| !["linux", "amd64", "arm64"].contains(part)))
        .find_map(|part| part.split(['-', '+', '%']).next()?.parse().ok())
}

pub mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Release;

    pub fn serialize<S: Serializer>(release: &Release, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(release)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Release, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn minor(user_data: impl AsRef<[u8]>) -> Option<String> {
        in_user_data(user_data.as_ref()).map(|release| release.to_string().chars().take(4).collect())
    }

    #[test]
    fn the_release_is_read_from_each_kind_of_mirror() {
        for (urls, release) in [
            ("https://m.example/binaries/kops/1.35.2/linux/amd64/nodeup", Some("1.35")),
            ("https://m.example/releases/download/v1.30.1/nodeup-linux-amd64", Some("1.30")),
            ("https://m.example/1.29/kops/1.34.0-beta.1%2Babc/linux/arm64/nodeup", Some("1.34")),
            ("https://m.example/latest/nodeup,https://n.example/kops/1.31.0/linux/amd64/nodeup", Some("1.31")),
            ("https://m.example/1.29/latest/linux/amd64/nodeup", None),
        ] {
            assert_eq!(minor(format!("#!/bin/bash\r\nNODEUP_URL_AMD64={urls}\r\n")).as_deref(), release, "{urls}");
        }
    }

    #[test]
    fn user_data_may_be_gzipped_and_base64() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(b"NODEUP_URL_ARM64=https://m.example/kops/1.33.0/linux/arm64/nodeup\n").unwrap();
        let gzip = gzip.finish().unwrap();
        assert_eq!(minor(&gzip).as_deref(), Some("1.33"));
        assert_eq!(minor(BASE64_STANDARD.encode(&gzip)).as_deref(), Some("1.33"));
    }
}

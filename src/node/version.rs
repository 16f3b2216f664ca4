//! The release series of a program, such as Kubernetes 1.34.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Reads `2`, `1.7`, `v1.34.0-rc.1` and the like, or a URL with a folder named as the last.
    pub fn parse(text: &str) -> Option<Self> {
        if text.contains("://") {
            let folders = text.split('/').filter(|folder| folder.starts_with('v') && folder.contains('.'));
            return folders.filter_map(Self::parse).next();
        }
        let numbers = text.trim().trim_start_matches('v').split(['-', '+']).next()?;
        let numbers: Vec<u32> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        match numbers[..] {
            [major] => Some(Self(major, 0)),
            [major, minor] | [major, minor, _] => Some(Self(major, minor)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_versions_and_build_urls() {
        assert_eq!(Version::parse("2"), Some(Version(2, 0)));
        assert_eq!(Version::parse("v1.34.0-rc.1+abc"), Some(Version(1, 34)));
        assert_eq!(Version::parse("https://v2.example.com/v1/ci/v1.35.0-alpha.1.5+abc/"), Some(Version(1, 35)));
        for text in ["", "latest", "1.x", "1.2.3.4", "https://example.com/ci"] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }
}

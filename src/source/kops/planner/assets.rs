//! The config's list of downloads, and which of them is what.
//!
//! kops unpacks every archive and then searches the members. Planning cannot look inside, so it goes by names.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::facts::Arch;
use crate::plan::{Asset, Builder, Checksum, Content, File, Format, Packing};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::NodeupConfig;

pub struct Assets {
    arch: Arch,
    list: Vec<Asset>,
    chosen_containerd: Option<Url>,
    chosen_runc: Option<Url>,
}

impl Assets {
    pub fn new(config: &NodeupConfig, arch: Arch) -> Result<Self> {
        let entries = config.assets.get(&arch.to_string()).into_iter().flatten().enumerate();
        let list = entries.map(|(index, entry)| parse(entry).map_err(|p| p.at(format_args!("Assets.{arch}[{index}]"))));
        let containerd = &config.containerd_config;
        Ok(Self {
            arch,
            list: list.collect::<Result<_>>()?,
            chosen_containerd: containerd.packages.url(arch).parse().ok(),
            chosen_runc: containerd.runc.packages.url(arch).parse().ok(),
        })
    }

    pub fn all(&self) -> &[Asset] {
        &self.list
    }

    /// The asset with this file name.
    pub fn named(&self, name: &str) -> Result<&Asset> {
        let mut matches = self.list.iter().filter(|asset| asset.name == name);
        let first = matches.next().ok_or_else(|| self.missing(name))?;
        if matches.any(|other| other.checksum != first.checksum) {
            return Err(Problem::new(Code::ConfigInvalid, format!("Assets.{} has two files named {name}", self.arch)));
        }
        Ok(first)
    }

    /// Plans the download of the asset with this file name, and gives the file that installs it.
    pub fn program(&self, plan: &mut Builder, name: &str, path: &str) -> Result<File> {
        Ok(program(plan, self.named(name)?, None, path))
    }

    pub fn containerd(&self) -> Result<&Asset> {
        let by_name = || self.archives().find(|asset| asset.name.contains("containerd"));
        let unnamed = || self.archives().find(|asset| !asset.name.contains("cni") && !is_tool(asset));
        self.at(self.chosen_containerd.as_ref())
            .or_else(by_name)
            .or_else(unnamed)
            .ok_or_else(|| self.missing("containerd"))
    }

    /// An asset of its own, or else one of the bundles that hold it beside containerd.
    pub fn runc(&self) -> Result<&Asset> {
        let by_name = self.list.iter().find(|asset| matches!(asset.name.as_str(), "runc.amd64" | "runc.arm64"));
        let bundle = || self.containerd().ok().filter(|asset| !is_bare_containerd(asset));
        by_name.or_else(|| self.at(self.chosen_runc.as_ref())).or_else(bundle).ok_or_else(|| self.missing("runc"))
    }

    /// The archive that is nothing else.
    pub fn cni_plugins(&self) -> Option<&Asset> {
        let others = self.archives().filter(|asset| {
            !is_tool(asset) && Some(*asset) != self.containerd().ok() && Some(*asset) != self.runc().ok()
        });
        others.min_by_key(|asset| !asset.name.contains("cni"))
    }

    /// The archive of crictl or nerdctl.
    pub fn tool(&self, name: &str) -> Option<&Asset> {
        self.archives().find(|asset| asset.name.contains(name))
    }

    fn archives(&self) -> impl Iterator<Item = &Asset> {
        self.list.iter().filter(|asset| asset.packing == Packing::Tar)
    }

    fn at(&self, url: Option<&Url>) -> Option<&Asset> {
        self.list.iter().find(|asset| url.is_some_and(|url| asset.urls.contains(url)))
    }

    fn missing(&self, name: &str) -> Problem {
        Problem::new(Code::AssetMissing, format!("Assets.{} has no {name}", self.arch))
    }
}

/// Whether it is named as containerd's own releases are, such as `containerd-2.2.4-linux-amd64.tar.gz`.
fn is_bare_containerd(asset: &Asset) -> bool {
    asset.name.strip_prefix("containerd-").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn is_tool(asset: &Asset) -> bool {
    asset.name.contains("crictl") || asset.name.contains("nerdctl")
}

/// Plans the download, and gives the file that installs it or the archive's member that matches.
pub fn program(plan: &mut Builder, asset: &Asset, member: Option<&str>, path: &str) -> File {
    let member = member.filter(|_| asset.packing == Packing::Tar).map(Into::into);
    let asset = plan.add(asset.clone()).id();
    File::new(path, Format::Exact, Content::Asset { asset, member }).mode(0o755)
}

pub fn image_archives(config: &NodeupConfig, arch: Arch) -> Result<Vec<Asset>> {
    let archives = config.images.get(&arch.to_string()).into_iter().flatten().enumerate();
    let assets = archives.map(|(index, archive)| {
        download(&archive.hash, archive.sources.iter().map(String::as_str), Packing::MaybeGzip)
            .map_err(|problem| problem.at(format_args!("images.{arch}[{index}]")))
    });
    assets.collect()
}

/// kops names the images that it side-loads for amd64.
pub fn image_for(arch: Arch, name: &str) -> String {
    name.replacen("-amd64", &format!("-{arch}"), 1)
}

/// Reads `hash@url,url`.
fn parse(entry: &str) -> Result<Asset> {
    let unverified = || Problem::new(Code::ConfigInvalid, "expected HASH@URL: nothing is installed without a hash");
    let (hash, urls) = entry.split_once('@').filter(|(hash, _)| !hash.contains('/')).ok_or_else(unverified)?;
    let asset = download(hash, urls.split(','), Packing::Plain)?;
    let name = asset.name.to_lowercase();
    let is_archive = [".tar.gz", ".tgz"].iter().any(|suffix| name.ends_with(suffix));
    Ok(if is_archive { Asset { packing: Packing::Tar, ..asset } } else { asset })
}

pub fn download<'a>(hash: &str, urls: impl IntoIterator<Item = &'a str>, packing: Packing) -> Result<Asset> {
    let invalid = |cause| Problem::new(Code::ConfigInvalid, cause);
    let web = |url: &str| Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let urls: Vec<_> =
        urls.into_iter().map(web).collect::<Option<_>>().ok_or(invalid("expected HTTP or HTTPS URLs"))?;
    let name = urls.first().and_then(|url| url.path_segments()?.rfind(|segment| !segment.is_empty()));
    let name = percent_decode_str(name.ok_or(invalid("expected the URL of a file"))?).decode_utf8_lossy();
    let checksum = checksum(hash).ok_or(invalid("the hash is neither SHA-256 nor SHA-1 in hexadecimal"))?;
    Ok(Asset { name: name.replace('/', "_"), checksum, urls, packing })
}

fn checksum(text: &str) -> Option<Checksum> {
    let (algorithm, digits) = text.split_once(':').unwrap_or(("", text));
    match (algorithm, digits.len()) {
        ("" | "sha256", 64) => digits.parse().ok().map(Checksum::Sha256),
        ("" | "sha1", 40) => hex::decode(digits).ok()?.try_into().ok().map(Checksum::Sha1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_gives_its_hash_name_and_mirrors() {
        let asset = parse(&format!("sha1:{}@https://u:p@a/x/b.TGZ?k=v,http://c/d", "ab".repeat(20))).unwrap();
        assert_eq!((asset.name.as_str(), asset.packing, asset.urls.len()), ("b.TGZ", Packing::Tar, 2));
        assert_eq!(asset.checksum, Checksum::Sha1([0xab; 20]));
    }

    #[test]
    fn what_cannot_be_verified_or_fetched_is_refused_without_its_login() {
        let (md5, sha256) = ("0".repeat(32), "0".repeat(64));
        for entry in [
            "https://u:hunter2@a/b".to_owned(),
            format!("{md5}@https://u:hunter2@a/b"),
            format!("sha1:{sha256}@https://a/b"),
            format!("{sha256}@ftp://u:hunter2@a/b"),
            format!("{sha256}@https://a/"),
        ] {
            assert!(!parse(&entry).unwrap_err().message.contains("hunter2"));
        }
    }
}

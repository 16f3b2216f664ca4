//! The scripts that nodeupd itself puts into user data.

use url::Url;

use crate::digest::Digest;
use crate::node::own;
use crate::settings::DROP_INS;

pub const XTABLES_LOCK: &str = include_str!("scripts/xtables-lock.sh");
const EFA: &str = include_str!("scripts/efa.sh");
const INSTALL: &str = include_str!("scripts/install.sh");

pub fn efa_script() -> String {
    format!("{EFA}install_efa\n")
}

/// cloud-init runs a boothook on every boot.
pub fn efa_boothook() -> String {
    format!("{EFA}cloud-init-per once install-efa bash -ec \"$(declare -f install_efa); install_efa\"\n")
}

/// What makes a stock image a node.
#[derive(Default)]
pub struct Install {
    pub download: Option<Download>,
    /// The text of a settings file.
    pub settings: Option<String>,
}

/// A .deb, an .rpm, or else the bare program.
pub struct Download {
    pub url: Url,
    pub sha256: Digest,
}

impl Install {
    pub(super) fn script(&self) -> Option<String> {
        // Settings come first, so that the daemon's first pass has them.
        let settings = self.settings.iter().map(|text| put(&format!("{DROP_INS}/50-user-data.toml"), "600", text));
        let steps: Vec<_> = settings.chain(self.download.iter().flat_map(Download::steps)).collect();
        (!steps.is_empty()).then(|| format!("{INSTALL}{}\n", steps.join("\n")))
    }
}

impl Download {
    fn steps(&self) -> Vec<String> {
        let mut steps = vec![format!("fetch {} {}", quoted(self.url.as_str()), self.sha256)];
        match self.url.path().rsplit_once('.') {
            // Another program may hold the package lock this early in a boot.
            Some((_, "deb")) => steps.push("retry dpkg --install download".to_owned()),
            Some((_, "rpm")) => steps.push("retry rpm --upgrade --replacepkgs ./download".to_owned()),
            // In the packages' places, so that a package installed later replaces it all.
            _ => {
                steps.push(format!("install -m 755 download {}", own::PROGRAM));
                steps.extend(own::UNITS.map(|(name, text)| {
                    let lines: String = text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
                    put(&format!("/usr/lib/systemd/system/{name}"), "644", &lines)
                }));
            }
        }
        // The daemon waits for cloud-init, which runs this script, so the script must not wait for the daemon.
        steps.push("systemctl enable nodeupd.service\nsystemctl --no-block start nodeupd.service".to_owned());
        steps
    }
}

fn put(path: &str, mode: &str, text: &str) -> String {
    format!("put {path} {mode} {}", quoted(text))
}

/// In ASCII, since cloud-init damages or drops a part that has anything else.
fn quoted(text: &str) -> String {
    let piece = |bytes: &[u8]| match bytes.is_ascii() {
        true => String::from_utf8_lossy(bytes).replace('\'', r"'\''"),
        false => format!(r#"'"$(printf '{}')"'"#, bytes.iter().map(|byte| format!(r"\{byte:o}")).collect::<String>()),
    };
    format!("'{}'", text.as_bytes().chunk_by(|a, b| a.is_ascii() == b.is_ascii()).map(piece).collect::<String>())
}

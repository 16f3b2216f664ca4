//! containerd's `config.toml`, its registry files, and its names for images.

use toml::{Table, Value};

use crate::problem::{Code, OrProblem, Problem, Result};

/// Where kubelet's images and containers are.
pub const NAMESPACE: &str = "k8s.io";
pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const REGISTRIES: &str = "/etc/containerd/certs.d";

/// The version of the file's layout. containerd 2 reads both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    V2,
    /// The CRI plugin is split in two.
    V3,
}

#[derive(Clone)]
pub struct Config {
    layout: Layout,
    table: Table,
}

/// The CRI plugin of version 2, and the two into which it was split.
pub const CRI: &str = "io.containerd.grpc.v1.cri";
pub const RUNTIME: &str = "io.containerd.cri.v1.runtime";
pub const IMAGES: &str = "io.containerd.cri.v1.images";

/// The keys that went to the images plugin, and those that stayed. The rest went to the runtime plugin.
const IMAGE_KEYS: [&str; 6] = [
    "image_decryption",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "max_concurrent_downloads",
    "registry",
    "stats_collect_period",
];
const SERVER_KEYS: [&str; 6] = [
    "disable_tcp_service",
    "enable_tls_streaming",
    "stream_idle_timeout",
    "stream_server_address",
    "stream_server_port",
    "x509_key_pair_streaming",
];
/// These went to the images plugin too, out of the table `containerd`.
const SNAPSHOT_KEYS: [&str; 3] = ["disable_snapshot_annotations", "discard_unpacked_layers", "snapshotter"];

impl Config {
    pub fn new(layout: Layout) -> Self {
        let version = if layout == Layout::V2 { 2 } else { 3 };
        Self { layout, table: Table::from_iter([("version".to_owned(), Value::Integer(version))]) }
    }

    /// A file of version 2 that names the split plugins counts as version 3, since those keys win in it.
    pub fn parse(text: &str) -> Option<Self> {
        let table: Table = text.parse().ok()?;
        let is_split =
            table.get("plugins").is_some_and(|plugins| plugins.get(RUNTIME).or(plugins.get(IMAGES)).is_some());
        let is_new = is_split || table.get("version").and_then(Value::as_integer) >= Some(3);
        Some(Self { layout: if is_new { Layout::V3 } else { Layout::V2 }, table })
    }

    /// Sets one key, and leaves its siblings. A value in the way gives way to a table.
    pub fn set<S: AsRef<str>>(&mut self, path: &[S], value: impl Into<Value>) {
        set(&mut self.table, path, value.into());
    }

    /// Sets a key of the CRI plugin that runs containers.
    pub fn set_runtime(&mut self, path: &[&str], value: impl Into<Value>) {
        let plugin = if self.layout == Layout::V2 { CRI } else { RUNTIME };
        self.set(&[&["plugins", plugin], path].concat(), value);
    }

    /// Sets a key of the CRI plugin that pulls images.
    pub fn set_images(&mut self, path: &[&str], value: impl Into<Value>) {
        self.set(&[&["plugins", self.images_plugin()], path].concat(), value);
    }

    pub fn get_images(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(self.table.get("plugins")?.get(self.images_plugin())?, |value, key| value.get(key))
    }

    fn images_plugin(&self) -> &'static str {
        if self.layout == Layout::V2 { CRI } else { IMAGES }
    }

    /// Lays a table over this one, key by key. Keys of the other layout are moved to where this one has them, since
    /// containerd would ignore them.
    pub fn merge(&mut self, over: &Table) {
        over.iter().filter(|(key, _)| *key != "version").for_each(|(key, value)| self.merge_at(&[key], value));
    }

    fn merge_at(&mut self, path: &[&str], value: &Value) {
        if let Value::Table(table) = value {
            return table.iter().for_each(|(key, value)| self.merge_at(&[path, &[key]].concat(), value));
        }
        let value = value.clone();
        match (self.layout, path) {
            (_, ["plugins", CRI, "sandbox_image"] | ["plugins", IMAGES, "pinned_images", "sandbox"]) => {
                self.set_sandbox_image(value.as_str().unwrap_or_default());
            }
            (Layout::V2, ["plugins", IMAGES, key]) if SNAPSHOT_KEYS.contains(key) => {
                self.set_images(&["containerd", key], value);
            }
            (Layout::V2, ["plugins", IMAGES | RUNTIME, rest @ ..]) => self.set_runtime(rest, value),
            (Layout::V3, ["plugins", CRI, "containerd", key]) if SNAPSHOT_KEYS.contains(key) => {
                self.set_images(&[key], value);
            }
            (Layout::V3, ["plugins", CRI, rest @ ..]) => match rest.first() {
                Some(key) if IMAGE_KEYS.contains(key) => self.set_images(rest, value),
                Some(key) if SERVER_KEYS.contains(key) => self.set(path, value),
                _ => self.set_runtime(rest, value),
            },
            _ => self.set(path, value),
        }
    }

    /// Sets a key of the handler that a RuntimeClass names.
    pub fn set_handler(&mut self, handler: &str, path: &[&str], value: impl Into<Value>) {
        self.set_runtime(&[&["containerd", "runtimes", handler], path].concat(), value);
    }

    pub fn set_sandbox_image(&mut self, image: &str) {
        match self.layout {
            Layout::V2 => self.set_images(&["sandbox_image"], image),
            Layout::V3 => self.set_images(&["pinned_images", "sandbox"], image),
        }
    }

    pub fn render(&self) -> Result<String> {
        render(&self.table)
    }
}

fn set<S: AsRef<str>>(table: &mut Table, path: &[S], value: Value) {
    let Some((key, rest)) = path.split_first() else { return };
    let value = if rest.is_empty() {
        value
    } else {
        let mut inner = if let Some(Value::Table(inner)) = table.remove(key.as_ref()) { inner } else { Table::new() };
        set(&mut inner, rest, value);
        inner.into()
    };
    table.insert(key.as_ref().to_owned(), value);
}

pub fn render(table: &Table) -> Result<String> {
    toml::to_string(table).or_problem(Code::ConfigInvalid, "writing TOML")
}

/// Whether some of a config, or one of its keys, has a word that goes with a login to a registry.
pub fn mentions_login(text: &str) -> bool {
    let text = text.to_lowercase();
    ["auth", "header", "password", "secret", "token"].iter().any(|word| text.contains(word))
}

/// Whether a mirror's URL has a user or a query, either of which may be secret.
pub fn has_login(url: &str) -> bool {
    url.contains(['@', '?'])
}

/// The name under which kubelet looks for the image. `ctr` knows no default registry or tag.
pub fn full_reference(image: &str) -> String {
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (registry, name) = image.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("docker.io", image));
    let library = if registry == "docker.io" && !name.contains('/') { "library/" } else { "" };
    format!("{registry}/{library}{name}{}", if name.contains(':') { "" } else { ":latest" })
}

/// The name that containerd stores a reference under: with a registry, and with either a digest or a tag.
pub fn stored_name(reference: &str) -> String {
    let Some((named, digest)) = reference.split_once('@') else { return full_reference(reference) };
    let repository = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(name, _)| name);
    full_reference(&format!("{repository}@{digest}"))
}

/// The path and text of the `hosts.toml` that sends pulls from a registry to its mirrors. `*` is any registry.
pub fn mirror_file(registry: &str, mirrors: &[String]) -> Result<(String, String)> {
    if registry.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(Problem::new(Code::ConfigInvalid, format!("{registry:?} is not the name of a registry")));
    }
    // The order of the tables is the order of preference, so each is written by itself. TOML allows no repeats.
    let distinct =
        mirrors.iter().enumerate().filter(|(index, mirror)| !mirrors.iter().take(*index).any(|m| m == *mirror));
    let tables = distinct.map(|(_, mirror)| {
        let mut table = Table::new();
        set(&mut table, &["host", mirror, "capabilities"], vec!["pull", "resolve"].into());
        render(&table)
    });
    let folder = if registry == "*" { "_default" } else { registry };
    Ok((format!("{REGISTRIES}/{folder}/hosts.toml"), tables.collect::<Result<Vec<_>>>()?.join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_a_key_keeps_its_siblings_and_text_stays_text() {
        let mut config = Config::new(Layout::V3);
        config.set_handler("runc", &["runtime_type"], "a\"\n[b]");
        config.set(&["plugins", "io.containerd.cri.v1.runtime", "x.y"], 1);
        let table: Table = config.render().unwrap().parse().unwrap();
        let plugin = &table["plugins"]["io.containerd.cri.v1.runtime"];
        assert_eq!(plugin["x.y"].as_integer(), Some(1));
        assert_eq!(plugin["containerd"]["runtimes"]["runc"]["runtime_type"].as_str(), Some("a\"\n[b]"));
    }

    #[test]
    fn keys_of_either_layout_land_where_containerd_reads_them() {
        let old = format!(
            "version = 2\n[plugins.'{CRI}']\nsandbox_image = 'p'\nenable_cdi = true\nstream_server_port = '1'\n\
             registry.config_path = '/r'\ncontainerd = {{ snapshotter = 's', default_runtime_name = 'd' }}"
        );
        let new = format!(
            "version = 3\n[plugins]\n'{CRI}'.stream_server_port = '1'\n\
             '{RUNTIME}' = {{ enable_cdi = true, containerd.default_runtime_name = 'd' }}\n\
             '{IMAGES}' = {{ pinned_images.sandbox = 'p', registry.config_path = '/r', snapshotter = 's' }}"
        );
        for (layout, given, expected) in [(Layout::V3, &old, &new), (Layout::V2, &new, &old)] {
            let mut config = Config::new(layout);
            config.merge(&given.parse().unwrap());
            assert_eq!(config.table, expected.parse().unwrap());
        }
    }

    #[test]
    fn mirrors_keep_their_order_without_repeats() {
        let (path, text) = mirror_file("*", &["https://z", "https://a", "https://z"].map(String::from)).unwrap();
        assert_eq!(path, "/etc/containerd/certs.d/_default/hosts.toml");
        assert_eq!(text.parse::<Table>().unwrap()["host"].as_table().unwrap().len(), 2);
        assert!(text.find("https://z") < text.find("https://a"));
    }

    #[test]
    fn a_registry_cannot_name_another_folder() {
        for registry in ["", ".", "..", "/a", "a/", "a//b", "a/./b", "a/../../b"] {
            assert!(mirror_file(registry, &[]).is_err(), "{registry}");
        }
    }
}

//! containerd's `config.toml`, and the files that it refers to.

use serde_json::Value as Json;
use toml::Value;

use super::runtimes;
use crate::input::Duration;
use crate::node::CONTAINERD;
use crate::node::containerd::{CONFIG, Config, Layout, REGISTRIES, has_login, mentions_login, mirror_file};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format, Id};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::Context;
use crate::source::kops::planner::network::kubenet;
use crate::source::kops::schema::Nri;

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<Id> {
    let given = &cx.config.containerd_config;
    runtimes::files(cx, plan)?;
    if cx.config.uses_kubenet {
        kubenet::plan(cx, plan)?;
    }
    let file = if let Some(text) = &given.config_override {
        File::new(CONFIG, Format::Exact, text.expose().as_str()).secret()
    } else {
        let mut config = generate(cx)?;
        mirrors(cx, plan, &mut config).map_err(|problem| problem.at("containerdConfig.registryMirrors"))?;
        for (key, value) in &given.config_additions {
            add(&mut config, key, value.expose())?;
        }
        let holds_login = given.config_additions.keys().any(|key| mentions_login(key))
            || given.registry_mirrors.values().flatten().any(|url| has_login(url));
        File { secret: holds_login, ..File::new(CONFIG, Format::Toml, config.render()?) }
    };
    Ok(plan.add(file).restarts(CONTAINERD).id())
}

fn generate(cx: &Context) -> Result<Config> {
    let given = &cx.config.containerd_config;
    let mut config = Config::new(layout(cx)?);
    config.set_handler("runc", &["runtime_type"], "io.containerd.runc.v2");
    config.set_handler("runc", &["options", "SystemdCgroup"], true);
    if cx.release.always_names_default_runtime() || runtimes::has_nvidia(cx) {
        config.set_runtime(&["containerd", "default_runtime_name"], "runc");
    }
    runtimes::configure(cx, &mut config);
    let sandbox_image = if cx.release.containerd_has_sandbox_image() {
        given.sandbox_image.as_deref()
    } else {
        cx.kubelet.text("podInfraContainerImage")
    };
    if let Some(image) = sandbox_image {
        config.set_sandbox_image(image);
    }
    if given.selinux_enabled {
        config.set_runtime(&["enable_selinux"], true);
    }
    if cx.config.uses_kubenet {
        config.set_runtime(&["cni", "conf_template"], kubenet::TEMPLATE);
    }
    if let Some(nri) = given.nri.as_ref().filter(|nri| nri.enabled != Some(false)) {
        enable_nri(&mut config, nri)?;
    }
    Ok(config)
}

fn layout(cx: &Context) -> Result<Layout> {
    let text = &cx.config.containerd_config.version;
    if text.is_empty() && !super::is_installed(cx) {
        return Ok(Layout::V2);
    }
    let version = Version::parse(text).ok_or_else(|| invalid("version", "expected a version"))?;
    Ok(if version >= Version(2, 0) && cx.release.knows_containerd_2() { Layout::V3 } else { Layout::V2 })
}

fn enable_nri(config: &mut Config, nri: &Nri) -> Result<()> {
    let path = |key| ["plugins", "io.containerd.nri.v1.nri", key];
    config.set(&path("disable"), false);
    for (key, timeout) in [
        ("plugin_request_timeout", &nri.plugin_request_timeout),
        ("plugin_registration_timeout", &nri.plugin_registration_timeout),
    ] {
        let Some(timeout) = timeout else { continue };
        Duration::parse(timeout).ok_or_else(|| invalid("nri", "a timeout is not a duration such as 5s"))?;
        config.set(&path(key), timeout.as_str());
    }
    Ok(())
}

fn mirrors(cx: &Context, plan: &mut Builder, config: &mut Config) -> Result<()> {
    for (registry, mirrors) in &cx.config.containerd_config.registry_mirrors {
        if cx.release.knows_containerd_2() {
            // containerd reads these at each pull, so they restart nothing.
            let (path, text) = mirror_file(registry, mirrors)?;
            plan.add(File { secret: mirrors.iter().any(|url| has_login(url)), ..File::new(path, Format::Toml, text) });
            config.set_images(&["registry", "config_path"], REGISTRIES);
        } else {
            config.set_images(&["registry", "mirrors", registry, "endpoint"], mirrors.clone());
        }
    }
    Ok(())
}

/// kops holds only integers and strings, so the words `true` and `false` stand for booleans.
fn add(config: &mut Config, key: &str, value: &Json) -> Result<()> {
    let invalid = |cause| invalid(&format!("configAdditions[{key:?}]"), cause);
    let value: Option<Value> = match value {
        Json::String(text) => Some(text.parse::<bool>().map_or_else(|_| text.as_str().into(), Value::from)),
        Json::Bool(value) => Some((*value).into()),
        other => other.as_i64().map(Value::from),
    };
    let path = split_key(key).ok_or_else(|| invalid("the key is empty, too deep, or has a stray quote"))?;
    config.set(&path, value.ok_or_else(|| invalid("expected an integer or text"))?);
    Ok(())
}

/// Splits at dots, as CSV splits at commas: a part in double quotes may hold dots, and doubled quotes.
fn split_key(key: &str) -> Option<Vec<String>> {
    const DEEPEST: usize = 32;
    let mut quoted = false;
    let parts = key.split(|c| {
        quoted ^= c == '"';
        c == '.' && !quoted
    });
    let unquote = |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\"")),
        None => (!part.is_empty() && !part.contains('"')).then(|| part.to_owned()),
    };
    parts.map(unquote).collect::<Option<Vec<_>>>().filter(|parts| parts.len() <= DEEPEST)
}

fn invalid(key: &str, cause: &str) -> Problem {
    Problem::new(Code::ConfigInvalid, format!("containerdConfig.{key}: {cause}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::node::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn quoted_parts_come_back_whole(parts in prop::collection::vec("[a.\" ]{0,5}", 1..5)) {
            let quoted: Vec<_> = parts.iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
            prop_assert_eq!(split_key(&quoted.join(".")), Some(parts));
        }
    }

    #[test]
    fn a_malformed_key_is_refused() {
        for key in ["", "a..b", "a.\"b", "a.b\"c\"", "\"a\"b\"", &["a"; 33].join(".")] {
            assert_eq!(split_key(key), None, "{key}");
        }
    }
}

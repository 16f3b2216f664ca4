//! Environment variables, the resolver, and an Outpost's names.

use super::containerd::SOCI;
use super::{Context, required};
use crate::node::kubelet::UPSTREAM_RESOLVERS;
use crate::node::unit::{UNITS, UnitFile};
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Builder, File, Format, Hosts, UnitName};
use crate::problem::{Code, Problem, Result};

const RESOLVED: &str = "systemd-resolved.service";

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    environment(cx, plan)?;
    resolver(cx, plan);
    if let Some(host) = cx.spec.cluster.host_name().filter(|_| cx.spec.cluster.is_outpost()) {
        let addresses = required(cx.facts.eks.addresses.get(&host), "the API server's addresses")?.clone();
        let [begin, end] =
            ["Begin", "End"].map(|edge| format!("# {edge} of the API server's addresses, kept by nodeupd"));
        plan.add(Hosts { name: "outpost".to_owned(), begin, end, records: [(host, addresses)].into() });
    }
    Ok(())
}

fn environment(cx: &Context, plan: &mut Builder) -> Result<()> {
    for (service, variables) in cx.spec.instance.environment.iter().filter(|(_, variables)| !variables.is_empty()) {
        let is_default = service == "default";
        let (path, section, key) = if is_default {
            ("/etc/systemd/system.conf.d/environment.conf".to_owned(), "Manager", "DefaultEnvironment")
        } else {
            (format!("{UNITS}/{service}.service.d/environment.conf"), "Service", "Environment")
        };
        let lines = variables.iter().map(|(name, value)| (key, quoted(&format!("{name}={value}"))));
        let file = File::new(path, Format::Unit, UnitFile::default().section(section, lines).render()?).secret();
        // Other services are not nodeupd's to restart, and one of them may be waiting for it.
        let readers = [CONTAINERD, KUBELET, SOCI].map(UnitName::from);
        let readers = readers
            .into_iter()
            .filter(|unit| *unit == service.as_str().into() || (is_default && unit.as_str() != SOCI));
        plan.add(file).restarts.extend(readers);
    }
    Ok(())
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '%' => "%%".to_owned(),
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        '\x07' => "\\a".to_owned(),
        '\x08' => "\\b".to_owned(),
        '\x0b' => "\\v".to_owned(),
        '\x0c' => "\\f".to_owned(),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ if c.is_control() || (c.is_whitespace() && c != ' ') => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn resolver(cx: &Context, plan: &mut Builder) {
    let network = &cx.spec.instance.network;
    if network.nameservers.is_empty() && network.domains.is_empty() {
        return;
    }
    let line =
        |key, values: &[String]| if values.is_empty() { String::new() } else { format!("{key}={}", values.join(" ")) };
    let text = format!("[Resolve]\n{}\n{}\n", line("DNS", &network.nameservers), line("Domains", &network.domains));
    plan.add(File::new("/run/systemd/resolved.conf.d/40-eks.conf", Format::Unit, text)).restarts(RESOLVED);
    if cx.is_stock() && !cx.has(UPSTREAM_RESOLVERS) {
        let problem = cx.config.problem("spec.instance.network", format!("it has no effect unless {RESOLVED} runs"));
        plan.warn(Problem { code: Code::ConfigUnsupported, ..problem });
    }
}

//! Makes each planned unit restart when its program or an environment file changes, if those are planned too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::plan::{Builder, Content, File, Format, Spec};

/// Comes last, since a file asset may supply what any unit reads.
pub fn follow(plan: &mut Builder) {
    let mut makers = BTreeMap::<_, Vec<_>>::new();
    for (path, maker) in plan.iter().filter_map(|resource| Some((made_by(&resource.spec)?, resource))) {
        makers.entry(path).or_default().push(maker);
    }
    let mut restarts = Vec::new();
    for definition in plan.iter() {
        let Spec::File(File { format: Format::Unit, content: Content::Bytes(bytes), .. }) = &definition.spec else {
            continue;
        };
        for path in inputs(&String::from_utf8_lossy(bytes)) {
            let makers = makers.get(path).into_iter().flatten();
            restarts.extend(makers.map(|maker| (maker.id(), definition.restarts.clone())));
        }
    }
    for (id, units) in restarts {
        if let Some(maker) = plan.get_mut(&id) {
            maker.restarts.extend(units);
        }
    }
}

fn inputs(definition: &str) -> impl Iterator<Item = &Path> {
    let entries = definition.lines().filter_map(|line| line.split_once('='));
    let values = entries.filter(|(key, _)| matches!(key.trim(), "ExecStart" | "EnvironmentFile"));
    let words = values.filter_map(|(_, value)| value.split_whitespace().next());
    words.map(|word| Path::new(word.trim_start_matches(['-', '+', '!', ':', '@']).trim_matches('"')))
}

fn made_by(spec: &Spec) -> Option<PathBuf> {
    match spec {
        Spec::File(file) => Some(file.path.clone()),
        // containerd's archive, for `ctr`.
        Spec::Unpack(unpack) => unpack.target("bin/ctr"),
        _ => None,
    }
}

//! Kernel settings and modules, both now and after a reboot.

use std::collections::BTreeMap;

use crate::plan::{Builder, File, Format, Module, Sysctl};
use crate::problem::{Code, Problem};

/// Plans a file in `sysctl.d` with this text, and the values that it sets.
pub fn sysctls(plan: &mut Builder, path: &str, text: String) {
    let mut values = BTreeMap::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        // A leading dash means that failure is fine or, without a value, that no glob is to set the key.
        match line.trim_start_matches('-').split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => drop(values.insert(key.trim(), value.trim())),
            None if line.starts_with('-') => {}
            _ => plan.warn(Problem::new(Code::KernelSettingFailed, format!("{path}: {line:?} is not KEY = VALUE"))),
        }
    }
    for (key, value) in values {
        plan.add(Sysctl { key: key.to_owned(), value: value.to_owned(), file: path.into() });
    }
    plan.add(File::new(path, Format::Sysctl, text));
}

pub fn modules(plan: &mut Builder, names: &[&str]) {
    modules_in(plan, "/etc/modules-load.d/nodeupd.conf", names);
}

pub fn modules_in(plan: &mut Builder, path: &str, names: &[&str]) {
    for name in names {
        plan.add(Module { name: (*name).to_owned() });
    }
    let list = format!("{}{}\n", super::HEADER, names.join("\n"));
    plan.add(File::new(path, Format::Lines, list)).extra();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Spec;

    #[test]
    fn the_last_value_of_a_key_is_set_and_a_stray_line_is_reported() {
        let mut builder = Builder::default();
        let text = "# a=0\n; a=0\n\na.b = 1\n-a.c=1 2\n-a.d\nstray\n  a.b=2  \n";
        sysctls(&mut builder, "/etc/sysctl.d/x.conf", text.to_owned());
        let plan = builder.finish().unwrap();
        let values = plan.resources().iter().filter_map(|resource| match &resource.spec {
            Spec::Sysctl(sysctl) => Some(format!("{}={}", sysctl.key, sysctl.value)),
            _ => None,
        });
        assert_eq!(values.collect::<Vec<_>>(), ["a.b=2", "a.c=1 2"]);
        assert!(matches!(plan.warnings(), [warning] if warning.message.contains("stray")));
    }
}

//! kubelet's command line, as every source plans it: one variable in an environment file.

use std::collections::BTreeMap;

use super::files;
use crate::input::env_file;
use crate::node::env;
use crate::plan::{Builder, File, Format};
use crate::problem::Result;

pub struct Flags {
    file: File,
    variables: BTreeMap<String, String>,
    variable: &'static str,
    /// Each is `--name=value`, `--name`, or `--name` and its value.
    list: Vec<Vec<String>>,
    changed: bool,
}

impl Flags {
    pub fn find(plan: &Builder) -> Option<Self> {
        files(plan).filter(|file| file.format == Format::Env).find_map(|file| {
            let variables = env_file::parse(file.text()?);
            let variable = env::KUBELET_VARIABLES.into_iter().find(|name| variables.contains_key(*name))?;
            let words = env::split(variables.get(variable)?);
            let is_value = |word: &str| !word.starts_with('-') || word.parse::<f64>().is_ok();
            let list = words.chunk_by(|_, next| is_value(next)).map(<[_]>::to_vec).collect();
            Some(Self { file: file.clone(), variables, variable, list, changed: false })
        })
    }

    /// kubelet takes the last.
    pub fn value(&self, name: &str) -> Option<String> {
        self.list.iter().rfind(|flag| name_of(flag) == name).map(|flag| value_of(flag))
    }

    /// Removes the flags with such a name, and gives their values.
    pub fn take(&mut self, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
        let taken = self.list.extract_if(.., |flag| is_meant(&name_of(flag)));
        let values: Vec<_> = taken.map(|flag| value_of(&flag)).collect();
        self.changed |= !values.is_empty();
        values
    }

    pub fn push(&mut self, flag: String) {
        self.list.push(vec![flag]);
        self.changed = true;
    }

    pub fn save(mut self, plan: &mut Builder) -> Result<()> {
        if self.changed {
            self.variables.insert(self.variable.to_owned(), env::arguments(self.list.concat()));
            plan.replace(File { content: env::render(&self.variables)?.into(), ..self.file });
        }
        Ok(())
    }
}

pub fn name_of(flag: &[String]) -> String {
    let name = flag.first().and_then(|word| word.split('=').next());
    name.unwrap_or_default().trim_start_matches('-').replace('_', "-")
}

fn value_of(flag: &[String]) -> String {
    let joined = flag.first().and_then(|word| word.split_once('=')).map(|(_, value)| value);
    joined.or(flag.get(1).map(String::as_str)).unwrap_or_default().to_owned()
}

//! Reads one file, and remembers where each key is so that an error can name its line.

use std::collections::BTreeSet;

use serde_json::{Number, Value};
use toml::de::{DeTable, DeValue};

use super::flaw::{self, Flaw, Place};
use super::tree::{NAMED_LISTS, Tree};
use super::{Document, kubelet_keys};
use crate::input;
use crate::input::tree::{Entry, Tree as Outline};
use crate::problem::{Code, Problem, Result};

/// Tables in which `a.b = 1` means the key `a.b`, although TOML reads it as a table.
const DOTTED: [&[&str]; 4] = [&["sysctl"], &["node", "labels"], &["containerd", "mirrors"], &["unit", "drop_ins"]];

/// The file's settings, and its warnings.
pub fn file(origin: &str, text: &str) -> Result<(Tree, Vec<Problem>)> {
    let outline = outline(origin, text)?;
    settings(outline.to_value(), &|flaw| flaw.problem().at(format_args!("{origin}:{}", flaw.place.line_in(&outline))))
}

/// The same for a file that has been parsed.
pub fn settings(file: Value, placed: &dyn Fn(Flaw) -> Problem) -> Result<(Tree, Vec<Problem>)> {
    let tree = checked(if let Value::Object(tree) = file { tree } else { Tree::new() }).map_err(placed)?;
    let warnings = unknown_to_kubelet(&tree).map(|flaw| Problem { code: Code::ConfigUnknownKey, ..placed(flaw) });
    let warnings = warnings.take(input::limits::PROBLEMS).collect();
    Ok((tree, warnings))
}

/// The file's values and their lines, of which only the syntax has been checked.
pub fn outline(origin: &str, text: &str) -> Result<Outline> {
    let text = input::tidy(text);
    let invalid = |line, cause| Problem::new(Code::SettingsInvalid, cause).at(format_args!("{origin}:{line}"));
    let table = input::toml::parse(&text).map_err(|error| invalid(error.line, error.cause))?;
    let reader = Reader { line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() };
    reader.table(&table, &Place::default()).map_err(|(line, flaw)| invalid(line, flaw.problem().message))
}

fn checked(tree: Tree) -> Result<Tree, Flaw> {
    for (key, value) in &tree {
        let is_list = NAMED_LISTS.iter().any(|(list, _)| list == key);
        let cause = match value {
            Value::Object(_) if is_list => format!("write [[{key}]], as there can be several"),
            Value::Array(_) if !is_list && super::schema().pointer(&format!("/properties/{key}")).is_some() => {
                format!("write [{key}], as it is one table")
            }
            _ => continue,
        };
        return Err(Place::default().key(key).flaw(cause));
    }
    Document::with_samples(&tree)?.validate(&tree)?;
    Ok(tree)
}

/// A newer kubelet may know them, so they are passed on.
fn unknown_to_kubelet(tree: &Tree) -> impl Iterator<Item = Flaw> {
    let config = tree.get("kubelet").and_then(|kubelet| kubelet.get("config")?.as_object());
    let keys = config.into_iter().flat_map(Tree::keys);
    keys.filter(|key| !kubelet_keys::all().any(|known| known == *key)).map(|key| {
        let hint = flaw::closest(key, kubelet_keys::all()).map(|known| format!("; did you mean {known}?"));
        Place::default().key("kubelet").key("config").key(key).flaw(format!("unknown key{}", hint.unwrap_or_default()))
    })
}

/// A flaw comes with its line.
type Read<T> = Result<T, (u64, Flaw)>;

struct Reader {
    line_ends: Vec<usize>,
}

impl Reader {
    fn line(&self, offset: usize) -> u64 {
        self.line_ends.partition_point(|end| *end < offset) as u64 + 1
    }

    fn table(&self, table: &DeTable, place: &Place) -> Read<Outline> {
        let mut entries = Vec::new();
        self.entries(table, place, "", &mut entries)?;
        let mut seen = BTreeSet::new();
        if let Some(entry) = entries.iter().find(|entry| !seen.insert(&entry.key)) {
            return Err((entry.line, place.key(&entry.key).flaw("is given twice")));
        }
        Ok(Outline::Map(entries))
    }

    fn entries(&self, table: &DeTable, place: &Place, prefix: &str, entries: &mut Vec<Entry>) -> Read<()> {
        for (spanned, value) in table {
            let (key, line) = (format!("{prefix}{}", spanned.get_ref()), self.line(spanned.span().start));
            input::limits::check_key(&key).map_err(|cause| (line, place.flaw(cause)))?;
            match value.get_ref() {
                DeValue::Table(rest) if DOTTED.contains(&place.keys().as_slice()) => {
                    self.entries(rest, place, &format!("{key}."), entries)?;
                }
                value => entries.push(Entry { value: self.value(value, &place.key(&key), line)?, key, line }),
            }
        }
        Ok(())
    }

    fn value(&self, value: &DeValue, place: &Place, line: u64) -> Read<Outline> {
        let number =
            |number: Option<Number>| number.map(Value::from).ok_or_else(|| (line, place.flaw("is out of range")));
        Ok(Outline::Scalar(match value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(value) => (*value).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(digits) => {
                number(i64::from_str_radix(digits.as_str(), digits.radix()).ok().map(Into::into))?
            }
            DeValue::Float(digits) => number(digits.as_str().parse().ok().and_then(Number::from_f64))?,
            DeValue::Table(table) => return self.table(table, place),
            DeValue::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| {
                    let line = self.line(item.span().start);
                    Ok((line, self.value(item.get_ref(), &place.index(index), line)?))
                });
                return items.collect::<Read<Vec<_>>>().map(Outline::list);
            }
        }))
    }
}

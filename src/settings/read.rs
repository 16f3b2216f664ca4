//! Reads one file, and remembers where each key is so that an error can name its line.

use std::collections::BTreeMap;

use serde_json::{Number, Value};
use toml::de::{DeTable, DeValue};

use super::flaw::{self, Flaw, Place};
use super::tree::{NAMED_LISTS, Tree};
use super::{Document, kubelet_keys};
use crate::problem::{Code, Problem, Result};

/// Tables in which `a.b = 1` means the key `a.b`, although TOML reads it as a table.
const DOTTED: [&[&str]; 4] = [&["sysctl"], &["node", "labels"], &["containerd", "mirrors"], &["unit", "drop_ins"]];

/// The file's settings, and its warnings.
pub fn file(origin: &str, text: &str) -> Result<(Tree, Vec<Problem>)> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let at = |offset: usize| format!("{origin}:{}", text.bytes().take(offset).filter(|b| *b == b'\n').count() + 1);
    // The error's own text quotes the whole line, which may hold a secret.
    let table = DeTable::parse(text).map_err(|error| {
        Problem::new(Code::SettingsInvalid, error.message()).at(at(error.span().map_or(0, |span| span.start)))
    })?;
    let mut reader = Reader::default();
    let tree = reader.table(table.get_ref(), &Place::default()).and_then(checked);
    let placed = |flaw: Flaw| flaw.problem().at(at(reader.offset(&flaw.place)));
    let tree = tree.map_err(placed)?;
    let warnings = unknown_to_kubelet(&tree).map(|flaw| Problem { code: Code::ConfigUnknownKey, ..placed(flaw) });
    let warnings = warnings.collect();
    Ok((tree, warnings))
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

#[derive(Default)]
struct Reader {
    offsets: BTreeMap<Place, usize>,
}

impl Reader {
    fn offset(&self, place: &Place) -> usize {
        let mut places = std::iter::successors(Some(place.clone()), Place::parent);
        places.find_map(|place| self.offsets.get(&place).copied()).unwrap_or_default()
    }

    fn table(&mut self, table: &DeTable, place: &Place) -> Result<Tree, Flaw> {
        let mut tree = Tree::new();
        self.entries(table, place, "", &mut tree)?;
        Ok(tree)
    }

    fn entries(&mut self, table: &DeTable, place: &Place, prefix: &str, tree: &mut Tree) -> Result<(), Flaw> {
        for (spanned, value) in table {
            let key = format!("{prefix}{}", spanned.get_ref());
            let inner = place.key(&key);
            self.offsets.insert(inner.clone(), spanned.span().start);
            match value.get_ref() {
                DeValue::Table(rest) if DOTTED.contains(&place.keys().as_slice()) => {
                    self.entries(rest, place, &format!("{key}."), tree)?;
                }
                _ if tree.contains_key(&key) => return Err(inner.flaw("is given twice")),
                value => drop(tree.insert(key, self.value(value, &inner)?)),
            }
        }
        Ok(())
    }

    fn value(&mut self, value: &DeValue, place: &Place) -> Result<Value, Flaw> {
        let number = |number: Option<Number>| number.map(Value::from).ok_or_else(|| place.flaw("is out of range"));
        Ok(match value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(value) => (*value).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(digits) => {
                number(i64::from_str_radix(digits.as_str(), digits.radix()).ok().map(Into::into))?
            }
            DeValue::Float(digits) => number(digits.as_str().parse().ok().and_then(Number::from_f64))?,
            DeValue::Table(table) => self.table(table, place)?.into(),
            DeValue::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| {
                    self.offsets.insert(place.index(index), item.span().start);
                    self.value(item.get_ref(), &place.index(index))
                });
                items.collect::<Result<_, _>>()?
            }
        })
    }
}

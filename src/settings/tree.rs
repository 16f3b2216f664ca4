//! Settings as plain data, and how one file is laid over another.

use std::collections::BTreeMap;
use std::mem;

use serde_json::{Map, Value};

use crate::plan::{Id, Kind, UnitName};

pub type Tree = Map<String, Value>;

/// The lists of tables, each with the key that names an entry.
pub const NAMED_LISTS: [(&str, &str); 4] = [("file", "path"), ("hook", "name"), ("mount", "path"), ("unit", "name")];

/// The other lists that add up.
const ADDED: [(&str, &str); 6] = [
    ("images", "archives"),
    ("images", "pull"),
    ("kubelet", "flags"),
    ("node", "taints"),
    ("system", "modules"),
    ("system", "packages"),
];

/// Tables merge key by key. Any other value replaces the earlier one.
pub fn merge(base: &mut Tree, over: Tree) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Lays each file over those before it.
pub(super) fn of_files(mut files: Vec<Tree>) -> Tree {
    let mut merged = Tree::new();
    for (list, key) in NAMED_LISTS {
        let lists: Vec<_> = files.iter_mut().filter_map(|file| file.remove(list)).collect();
        if !lists.is_empty() {
            merged.insert(list.to_owned(), by_name(list, key, lists).into());
        }
    }
    files.into_iter().for_each(|file| add_file(&mut merged, file));
    merged
}

/// An entry takes the turn of an earlier one with its name, since the order of hooks matters.
fn by_name(list: &str, key: &str, mut lists: Vec<Value>) -> Vec<Value> {
    let (mut all, mut turns) = (Vec::new(), BTreeMap::new());
    for entry in lists.iter_mut().filter_map(Value::as_array_mut).flat_map(mem::take) {
        let turn = *turns.entry(name_of(list, key, &entry)).or_insert(all.len());
        match all.get_mut(turn) {
            Some(earlier) => *earlier = entry,
            None => all.push(entry),
        }
    }
    all
}

fn add_file(base: &mut Tree, mut over: Tree) {
    fn list_in<'a>(tree: &'a mut Tree, table: &str, key: &str) -> Option<&'a mut Vec<Value>> {
        tree.get_mut(table)?.get_mut(key)?.as_array_mut()
    }
    for (table, key) in ADDED {
        if let Some((earlier, later)) = list_in(base, table, key).zip(list_in(&mut over, table, key)) {
            earlier.append(later);
            mem::swap(earlier, later);
        }
    }
    // An asset's version and mirrors go with its URL, and the two ways to give a CA exclude each other.
    let given = |table: &str| over.get(table).and_then(Value::as_object).into_iter().flat_map(Tree::keys);
    let has_ca = given("cluster").any(|key| key == "ca" || key == "ca_file");
    let replaced = given("assets").map(|key| ("assets", key.as_str()));
    for (table, key) in replaced.chain([("cluster", "ca"), ("cluster", "ca_file")].into_iter().filter(|_| has_ca)) {
        base.get_mut(table).and_then(|table| table.as_object_mut()?.remove(key));
    }
    merge(base, over);
}

/// One name for all spellings of an entry's path or unit.
pub(super) fn name_of(list: &str, key: &str, entry: &Value) -> String {
    let text = entry.get(key).and_then(Value::as_str).unwrap_or_default();
    match (list, key) {
        ("unit", _) => UnitName::from(text).to_string(),
        (_, "path") => Id::of_path(Kind::File, text).name,
        _ => text.to_owned(),
    }
}

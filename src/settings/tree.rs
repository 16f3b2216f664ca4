//! Settings as plain data, and how one file is laid over another.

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

pub(super) fn add_file(base: &mut Tree, mut over: Tree) {
    for (list, key) in NAMED_LISTS {
        let (Some(Value::Array(earlier)), Some(Value::Array(later))) = (base.get(list), over.get_mut(list)) else {
            continue;
        };
        let mut all = earlier.clone();
        for entry in later.drain(..) {
            // It takes the earlier one's turn, since the order of hooks matters.
            match all.iter_mut().find(|other| name_of(list, key, other) == name_of(list, key, &entry)) {
                Some(other) => *other = entry,
                None => all.push(entry),
            }
        }
        *later = all;
    }
    for (table, key) in ADDED {
        let earlier = base.get(table).and_then(|table| table.get(key)?.as_array());
        if let Some((earlier, later)) = earlier.zip(over.get_mut(table).and_then(|it| it.get_mut(key)?.as_array_mut()))
        {
            later.splice(..0, earlier.iter().cloned());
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

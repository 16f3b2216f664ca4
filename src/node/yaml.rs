//! Writes YAML that means the same to every reader.
//!
//! Kubernetes reads YAML 1.1, where `on`, `1:30` and `0644` are not strings. So a string is left bare only if it
//! plainly is one.

use serde::Serialize;
use serde_json::Value;

use crate::problem::{Code, OrProblem, Result};

pub fn to_string(value: &impl Serialize) -> Result<String> {
    let value = serde_json::to_value(value).or_problem(Code::ConfigInvalid, "writing YAML")?;
    Ok(lines(&value).into_iter().map(|line| line + "\n").collect())
}

fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            entries.iter().flat_map(|(key, value)| entry(&string(key), value)).collect()
        }
        Value::Array(items) if !items.is_empty() => items.iter().flat_map(|item| indented("- ", item)).collect(),
        Value::String(text) => vec![string(text)],
        _ => vec![value.to_string()],
    }
}

fn entry(key: &str, value: &Value) -> Vec<String> {
    let below = match value {
        Value::Object(entries) if !entries.is_empty() => indented("  ", value),
        Value::Array(items) if !items.is_empty() => lines(value),
        _ => return indented(&format!("{key}: "), value),
    };
    [format!("{key}:")].into_iter().chain(below).collect()
}

fn indented(first: &str, value: &Value) -> Vec<String> {
    let prefixes = [first].into_iter().chain(std::iter::repeat("  "));
    prefixes.zip(lines(value)).map(|(prefix, line)| format!("{prefix}{line}")).collect()
}

/// A string as a scalar on one line.
pub fn string(text: &str) -> String {
    const WORDS: [&str; 12] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let bare = text.strip_prefix("--").unwrap_or(text).starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./=:@,+-".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if bare {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::node::testing::seeded;

    fn values() -> impl Strategy<Value = Value> {
        let text = || prop_oneof!["(?s).{0,6}", "[-a-c:#,/=0-9. ]{0,6}"];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 20, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::btree_map(text(), inner, 0..4).prop_map(|map| map.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parser_reads_the_same_value_back(value in values()) {
            let text = to_string(&value).unwrap();
            prop_assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), value, "{}", text);
        }
    }

    #[test]
    fn what_yaml_1_1_would_convert_is_quoted() {
        let text = to_string(&json!({"a": ["On", "n", "1:30", "0644", "1e3", "~", "2001-01-01", "--v=2"]})).unwrap();
        assert_eq!(
            text,
            "a:\n- \"On\"\n- \"n\"\n- \"1:30\"\n- \"0644\"\n- \"1e3\"\n- \"~\"\n- \"2001-01-01\"\n- --v=2\n"
        );
    }
}

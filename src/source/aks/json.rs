//! Parses the document. Unlike `serde_json::Value`, and like protobuf, it refuses a key that is given twice.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::input::limits;
use crate::problem::{Code, Problem, Result};

pub fn object(text: &str) -> Result<Map<String, Value>> {
    let text = text.trim_start_matches('\u{feff}');
    let invalid = |cause: String| Problem::new(Code::ConfigInvalid, cause);
    limits::check_marks(text).map_err(invalid)?;
    let value = serde_json::from_str::<Distinct>(text).and_then(|Distinct| serde_json::from_str(text));
    let value = value.map_err(|error| match error.to_string() {
        cause if cause.starts_with("recursion limit") => {
            invalid(format!("line {}: {}", error.line(), limits::too_deep()))
        }
        cause => invalid(format!("invalid JSON: {cause}")),
    })?;
    limits::check_shape(&value).map_err(invalid)?;
    if let Value::Object(fields) = value { Ok(fields) } else { Err(invalid("must be a JSON object".to_owned())) }
}

struct Distinct;

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?),)*) => {
        $(fn $method<E: Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Distinct {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format_args!("the key {key:?} is given twice")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}

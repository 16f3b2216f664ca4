//! Whether a file that another program wrote means the same as the planned one. In doubt, it does not.

mod flags;
mod lines;
#[cfg(test)]
mod tests;
mod values;

use crate::host::sysctl;
use crate::plan::Format;

pub fn is_same(format: Format, found: &[u8], planned: &[u8]) -> bool {
    let (Ok(found), Ok(planned)) = (str::from_utf8(found), str::from_utf8(planned)) else { return found == planned };
    let by_value = |parse: fn(&str) -> Option<serde_json::Value>| {
        parse(found).zip(parse(planned)).is_some_and(|(found, planned)| values::is_same(&found, &planned))
    };
    match format {
        _ if found == planned => true,
        Format::Exact | Format::Script => false,
        Format::Pem => alike(found, planned, |text| pem::parse_many(text).ok().filter(|blocks| !blocks.is_empty())),
        Format::Yaml => by_value(values::yaml),
        Format::Json => by_value(|text| serde_json::from_str(text).ok()),
        Format::Toml => by_value(|text| toml::from_str(text).ok()),
        Format::Env => alike(found, planned, lines::variables),
        Format::Sysctl => sysctl::parse(found) == sysctl::parse(planned),
        Format::Unit => alike(found, planned, lines::sections),
        Format::Lines => lines::unordered(found) == lines::unordered(planned),
    }
}

/// Both can be read, and read the same.
fn alike<T: PartialEq>(found: &str, planned: &str, read: impl Fn(&str) -> Option<T>) -> bool {
    read(found).is_some_and(|found| Some(found) == read(planned))
}

//! TOML, within the limits.

use toml::de::{DeTable, DeValue};

use super::{Malformed, limits, line_at, naming_odd_blank};

pub fn parse(text: &str) -> Result<DeTable<'_>, Malformed> {
    let at = |offset, cause| Malformed { line: line_at(text.as_bytes(), offset), cause };
    limits::check_marks(text).map_err(|cause| at(0, cause))?;
    // The error's own text quotes the whole line, which may hold a secret.
    let table = DeTable::parse(text).map_err(|error| {
        let message = error.message().trim();
        let cause = if message.contains("recurs") { limits::too_deep() } else { message.to_owned() };
        let Malformed { line, cause } = at(error.span().map_or(0, |span| span.start), cause);
        Malformed { line, cause: naming_odd_blank(cause, text, line) }
    })?;
    check_table(table.get_ref(), 1, &mut { limits::VALUES }).map_err(|(offset, cause)| at(offset, cause))?;
    Ok(table.into_inner())
}

fn check_table(table: &DeTable, depth: usize, left: &mut usize) -> Result<(), (usize, String)> {
    table.iter().try_for_each(|(key, value)| {
        limits::check_key(key.get_ref()).map_err(|cause| (key.span().start, cause))?;
        check_value(value.get_ref(), key.span().start, depth, left)
    })
}

/// The library limits dotted keys and brackets, but not the one inside the other.
fn check_value(value: &DeValue, offset: usize, depth: usize, left: &mut usize) -> Result<(), (usize, String)> {
    *left = left.checked_sub(1).ok_or_else(|| (offset, limits::too_many_values()))?;
    match value {
        DeValue::Table(_) | DeValue::Array(_) if depth >= limits::DEPTH => Err((offset, limits::too_deep())),
        DeValue::Table(table) => check_table(table, depth + 1, left),
        DeValue::Array(items) => items.iter().try_for_each(|item| check_value(item.get_ref(), offset, depth + 1, left)),
        _ => Ok(()),
    }
}

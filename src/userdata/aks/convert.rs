//! From the spellings in manifests to those that the API takes.

use crate::input::{Duration, Quantity};
use crate::node::labels::MAX_LENGTH;
use crate::problem::Result;
use crate::userdata::input::{TaintFields, invalid, require};

const MIB: f64 = 1024.0 * 1024.0;
pub const GIB: f64 = 1024.0 * MIB;

/// The value of `kubernetes.azure.com/cluster`, by the rule that AKS uses for its own nodes.
pub fn resource_group_label(name: &str) -> String {
    let mut label: String = name.replace(['(', ')'], "-").chars().take(MAX_LENGTH).collect();
    if label.ends_with(['-', '_', '.']) {
        if label.len() >= MAX_LENGTH {
            label.pop();
        }
        label.push('z');
    }
    label
}

/// As Kubernetes prints one.
pub fn taint(TaintFields { key, value, effect, .. }: &TaintFields) -> String {
    match (&**key, &**value, &**effect) {
        (key, "", "") => key.to_owned(),
        (key, "", effect) => format!("{key}:{effect}"),
        (key, value, effect) => format!("{key}={value}:{effect}"),
    }
}

pub fn quantity(text: &str, place: &str) -> Result<f64> {
    let number = Quantity::parse(text).and_then(|quantity| quantity.decimal().parse().ok());
    let cause = format_args!("{text:?} is not a quantity such as 2, 500k, 50Mi or 8Gi");
    number.filter(|number| *number >= 0.0).ok_or_else(|| invalid(place, cause))
}

/// Rounded to the nearest. Empty text is no size.
pub fn mebibytes(text: &str, place: &str) -> Result<Option<i32>> {
    if text.is_empty() {
        return Ok(None);
    }
    let bytes = quantity(text, place)?;
    let rounded = (bytes / MIB).round();
    require(rounded > 0.0 || bytes == 0.0, place, format_args!("{text:?} would be sent as 0 MiB"))?;
    require(rounded <= f64::from(i32::MAX), place, format_args!("{text:?} is too large"))?;
    Ok(Some(rounded as i32))
}

/// Undoes Karpenter's subtraction of an overhead from a size's memory, which was in whole GiB.
pub fn memory_before_overhead(capacity: f64, overhead: f64) -> Result<f64> {
    require((0.0..1.0).contains(&overhead), "--memory-overhead", "must be at least 0 and less than 1")?;
    // Less one byte, or an error in the float's last digit could add a whole GiB.
    Ok(((capacity / (1.0 - overhead) - 1.0) / GIB).ceil())
}

/// -1 is no limit.
pub fn pids(limit: i64) -> i32 {
    i32::try_from(limit.max(-1)).unwrap_or(i32::MAX)
}

fn duration(text: &str, place: &str) -> Result<Duration> {
    let duration = Duration::parse(text).filter(|duration| duration.nanoseconds >= 0);
    duration.ok_or_else(|| invalid(place, format_args!("{text:?} is not a duration such as 100ms or 1h30m")))
}

/// As Go prints it. Zero is no period.
pub fn period(text: &str, place: &str) -> Result<Option<String>> {
    duration(text, place).map(|period| (period.nanoseconds != 0).then(|| period.to_string()))
}

pub fn seconds(text: &str, place: &str) -> Result<i32> {
    i32::try_from(duration(text, place)?.nanoseconds / 1_000_000_000).map_err(|_| invalid(place, "is too long"))
}

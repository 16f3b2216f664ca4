//! Durations as Go reads and writes them, such as `1h30m0s`.

use std::fmt;

const SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration {
    pub nanoseconds: i64,
}

impl Duration {
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
        if rest == "0" {
            return Some(Self { nanoseconds: 0 });
        }
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let mut total: u128 = 0;
        loop {
            let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
            let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
            total = total.checked_add(term(number, unit)?)?;
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        let total = i128::try_from(total).ok()?;
        Some(Self { nanoseconds: i64::try_from(if text.starts_with('-') { -total } else { total }).ok()? })
    }
}

fn term(number: &str, unit: &str) -> Option<u128> {
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    // Later digits are worth less than a nanosecond in any unit.
    let fraction = fraction.get(..15).unwrap_or(fraction);
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10_u128.pow(u32::try_from(fraction.len()).ok()?))
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.nanoseconds < 0 { "-" } else { "" };
        let total = u128::from(self.nanoseconds.unsigned_abs());
        let (minutes, seconds) = (total / (60 * SECOND), decimal(total % (60 * SECOND), 9));
        match total {
            1..1_000 => write!(f, "{sign}{total}ns"),
            1_000..1_000_000 => write!(f, "{sign}{}\u{b5}s", decimal(total, 3)),
            1_000_000..SECOND => write!(f, "{sign}{}ms", decimal(total, 6)),
            _ if minutes == 0 => write!(f, "{sign}{seconds}s"),
            _ if minutes < 60 => write!(f, "{sign}{minutes}m{seconds}s"),
            _ => write!(f, "{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
        }
    }
}

/// The value with a point before its last `places` digits, and no trailing zeros.
fn decimal(value: u128, places: u8) -> String {
    let (unit, width) = (10_u128.pow(places.into()), usize::from(places));
    let text = format!("{}.{:0width$}", value / unit, value % unit);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_as_go_does() {
        let cases = [
            ("0", "0s"),
            ("15m", "15m0s"),
            ("90s", "1m30s"),
            ("1.5h", "1h30m0s"),
            (".5s", "500ms"),
            ("1500us", "1.5ms"),
            ("1001ns", "1.001\u{b5}s"),
            ("-2m3.40s", "-2m3.4s"),
            ("+8760h", "8760h0m0s"),
            ("-9223372036854775808ns", "-2562047h47m16.854775808s"),
        ];
        for (text, printed) in cases {
            let duration = Duration::parse(text).unwrap();
            assert_eq!(duration.to_string(), printed);
            assert_eq!(Duration::parse(printed), Some(duration));
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in ["", "-", "5", "1d", "s", ".s", "1.2.3s", "1 s", "1h30", "--1s", "9223372036854775808ns"] {
            assert_eq!(Duration::parse(text), None, "{text}");
        }
    }
}

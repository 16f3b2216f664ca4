//! Kubernetes' quantities, such as `150m` or `2Gi`.

use std::fmt;

const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [(&str, u32); 6] = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity {
    digits: i128,
    exponent: i32,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Notation {
    Decimal,
    Binary,
    Scientific,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = i128::from(format!("{whole}{fraction}").parse::<i64>().ok()?);
        let (digits, exponent, notation) = if let Some((_, bits)) = BINARY.iter().find(|(name, _)| *name == suffix) {
            (digits << bits, 0, Notation::Binary)
        } else if let Some((_, exponent)) = DECIMAL.iter().find(|(name, _)| *name == suffix) {
            (digits, *exponent, Notation::Decimal)
        } else {
            (digits, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into(), Notation::Scientific)
        };
        Some(Self { digits, exponent: exponent - i32::from(u8::try_from(fraction.len()).ok()?), notation })
    }

    pub fn approximately(self) -> f64 {
        self.digits as f64 * 10_f64.powi(self.exponent)
    }

    /// Without a suffix, as a flag takes it: `150m` is `0.150`.
    pub fn decimal(self) -> String {
        let (sign, digits) = (if self.digits < 0 { "-" } else { "" }, self.digits.unsigned_abs());
        let places = self.exponent.unsigned_abs() as usize;
        if self.exponent >= 0 {
            return format!("{sign}{digits}{}", "0".repeat(if digits == 0 { 0 } else { places }));
        }
        let padded = format!("{digits:0width$}", width = places + 1);
        let (whole, fraction) = padded.split_at(padded.len() - places);
        format!("{sign}{whole}.{fraction}")
    }

    fn binary(self) -> Option<String> {
        let unit = 10_i128.checked_pow(self.exponent.unsigned_abs())?;
        let whole = (self.digits % unit == 0).then_some(self.digits / unit).filter(|whole| whole.abs() >= 1024)?;
        let fitting = BINARY.iter().rfind(|(_, bits)| whole.trailing_zeros() >= *bits);
        Some(fitting.map_or_else(|| whole.to_string(), |(suffix, bits)| format!("{}{suffix}", whole >> bits)))
    }
}

/// The canonical form: a whole number, with the largest suffix that allows one.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.digits == 0 {
            return f.write_str("0");
        }
        if let Some(text) = (self.notation == Notation::Binary).then(|| self.binary()).flatten() {
            return f.write_str(&text);
        }
        let (mut digits, mut exponent) = (self.digits, self.exponent);
        while digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        let zeros = exponent.rem_euclid(3);
        exponent -= zeros;
        write!(f, "{digits}{}", "0".repeat(zeros.unsigned_abs() as usize))?;
        match DECIMAL.iter().find(|(_, power)| *power == exponent) {
            Some((suffix, _)) if exponent == 0 || self.notation != Notation::Scientific => f.write_str(suffix),
            _ => write!(f, "e{exponent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn has_a_canonical_and_a_decimal_form() {
        let cases = [
            ("150m", "150m", "0.150"),
            ("1500m", "1500m", "1.500"),
            ("2000m", "2", "2.000"),
            ("0.5", "500m", "0.5"),
            ("-.25", "-250m", "-0.25"),
            ("40", "40", "40"),
            ("2k", "2k", "2000"),
            ("0k", "0", "0"),
            ("1024Mi", "1Gi", "1073741824"),
            ("1.5Gi", "1536Mi", "1610612736.0"),
            ("0.5Ki", "512", "512.0"),
            ("12e4", "120e3", "120000"),
        ];
        for (text, canonical, decimal) in cases {
            let quantity = Quantity::parse(text).unwrap();
            assert_eq!((quantity.to_string().as_str(), quantity.decimal().as_str()), (canonical, decimal), "{text}");
        }
    }

    #[test]
    fn refuses_other_text() {
        for text in ["", "m", "1K", "1GB", "1 Gi", "1.-5", "1.2.3", "1e", "1e999", "99999999999999999999"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}

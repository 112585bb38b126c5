//! What a scalar means in YAML 1.1, which is what Kubernetes reads.

use std::borrow::Cow;

use crate::Value;

pub fn resolve(text: Cow<str>) -> Value {
    match &*text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
            Value::Bool(true)
        }
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        _ if is_number(&text) => Value::Number(text),
        _ => Value::Text(text),
    }
}

fn is_number(text: &str) -> bool {
    text.starts_with(|first| matches!(first, '0'..='9' | '+' | '-' | '.'))
        && (integer(text).is_some() || float(text).is_some())
}

fn float(text: &str) -> Option<f64> {
    text.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite())
}

/// A whole number with a point or an exponent counts, since it reaches the API server without.
pub fn integer(text: &str) -> Option<i64> {
    let plain = text.replace('_', "").to_ascii_lowercase();
    let unsigned = plain.strip_prefix(['+', '-']).unwrap_or(&plain);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b"), (8, "0"), (10, "")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))?;
    match i64::from_str_radix(digits, radix) {
        Ok(_) if digits.starts_with(['+', '-']) => None,
        Ok(number) => Some(if plain.starts_with('-') { -number } else { number }),
        Err(_) => float(text).filter(|it| it.fract() == 0.0 && it.abs() < 1e18).map(|it| it as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_has_many_spellings() {
        for (text, expected) in [
            ("0", Some(0)),
            ("-0.0", Some(0)),
            ("0x0", Some(0)),
            ("0755", Some(493)),
            ("089", Some(89)),
            ("+1_000", Some(1000)),
            ("1e3", Some(1000)),
            ("-0b11", Some(-3)),
            ("1.5", None),
            ("0-1", None),
            ("-inf", None),
            ("1.2.3", None),
        ] {
            assert_eq!(integer(text), expected, "{text}");
        }
    }
}

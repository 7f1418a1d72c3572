//! Gives a scalar the type that Go's YAML library gives it, which follows YAML 1.1.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};

/// `tag` is the name after `!!`, or any other text for a tag of another kind.
pub(super) fn resolve(text: &str, is_plain: bool, tag: Option<&str>) -> Value {
    match tag {
        None if is_plain => resolve_plain(text),
        Some("bool" | "int" | "float" | "null") => resolve_plain(text),
        Some("binary") => match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
            Err(_) => text.into(),
        },
        _ => text.into(),
    }
}

/// A date, an infinity and a NaN stay text, because JSON has no such values.
fn resolve_plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_lowercase();
    if let Some(integer) = integer(&text) {
        return Some(integer);
    }
    let float: f64 = text.parse().ok()?;
    // Go prints a whole number without a fraction, so `7000.0` is a valid port.
    integer(&float.to_string()).or(Number::from_f64(float))
}

/// The prefix names the base, and a leading 0 means octal.
fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ if unsigned.starts_with('0') => (unsigned, 8),
        _ => (unsigned, 10),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

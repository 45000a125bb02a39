// SPDX-License-Identifier: MIT OR Apache-2.0

//! The forms that values take. Each error says what was expected.

use std::time::Duration;

use rdmafd::Subnet;

/// The smallest ring, in bytes.
pub const MIN_RING: u32 = 16 << 10;
/// The largest ring, in bytes.
pub const MAX_RING: u32 = 2 << 20;

pub(crate) fn switch(text: &str) -> Result<bool, String> {
    match text {
        "1" => Ok(true),
        "0" => Ok(false),
        _ => Err("expected 1 or 0".into()),
    }
}

/// Parses a byte, in decimal or after `0x`.
pub fn byte(text: &str) -> Result<u8, String> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |hex| u8::from_str_radix(hex, 16))
        .map_err(|_| "expected a number from 0 to 255, such as 106 or 0x6a".into())
}

/// Parses a whole number followed by one of `units`.
fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

/// Parses a time of up to `most`, such as `250ms`.
pub fn duration(text: &str, most: Duration) -> Result<Duration, String> {
    let units = [("us", 1), ("ms", 1_000), ("s", 1_000_000)];
    let micros = scaled(text, &units).or((text == "0").then_some(0));
    match micros.map(Duration::from_micros) {
        Some(duration) if duration <= most => Ok(duration),
        Some(_) => Err(format!("the most is {most:?}")),
        None => Err("expected a whole number and a unit, such as 50us, 250ms or 2s".into()),
    }
}

pub(crate) fn ring_size(text: &str) -> Result<u32, String> {
    let units = [("", 1), ("k", 1 << 10), ("K", 1 << 10), ("M", 1 << 20)];
    scaled(text, &units)
        .and_then(|bytes| u32::try_from(bytes).ok())
        .filter(|bytes| (MIN_RING..=MAX_RING).contains(bytes))
        .ok_or_else(|| "expected a size from 16K to 2M".into())
}

/// Parses a subnet, or a single address.
pub fn subnet(text: &str) -> Result<Subnet, String> {
    text.parse()
        .map_err(|error: std::io::Error| error.to_string())
}

/// Parses one or more items with commas between them.
pub(crate) fn list<T>(
    text: &str,
    item: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    text.split(',').map(|part| item(part.trim())).collect()
}

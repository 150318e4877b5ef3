//! Duration literals such as `1.5s` and `1m30s`, from their text to milliseconds.

use std::fmt::Write;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// Ten years with their leap days, as in the runtime.
const MAX_MILLIS: u64 = 3653 * DAY;

/// Largest first, which is the order a literal must keep.
const UNITS: [(&str, u64); 5] = [
    ("d", DAY),
    ("h", HOUR),
    ("m", MINUTE),
    ("s", SECOND),
    ("ms", 1),
];

#[derive(Debug, PartialEq)]
pub(super) enum Mistake {
    /// An attempt to say "no limit", such as `-1`.
    Unlimited,
    NoUnit(String),
    TooFine,
    TooLong,
    /// It plainly means this many milliseconds, as `"3s"`, `3 s` and `3sec` do.
    Misspelt(u64),
    Unreadable,
}

pub(super) fn millis(text: &str) -> Result<u64, Mistake> {
    let mistake = match sum(text, exact_unit) {
        Ok(millis) => return Ok(millis),
        Err(mistake) => mistake,
    };
    let tidied = text.to_lowercase().replace([' ', '"'], "");
    if tidied.starts_with('-') || tidied == "auto" || tidied == "forever" {
        return Err(Mistake::Unlimited);
    }
    match sum(&tidied, any_unit) {
        Ok(millis) => Err(Mistake::Misspelt(millis)),
        Err(Mistake::Unreadable) => Err(mistake),
        Err(clearer) => Err(clearer),
    }
}

/// The literal for this many milliseconds.
pub(super) fn spelling(mut millis: u64) -> String {
    if millis == 0 {
        return "0".to_owned();
    }
    let mut text = String::new();
    for (unit, length) in UNITS {
        if millis >= length {
            let _ = write!(text, "{}{unit}", millis / length);
            millis %= length;
        }
    }
    text
}

fn exact_unit(unit: &str) -> Result<u64, Mistake> {
    let known = UNITS.iter().find(|(name, _)| *name == unit);
    known.map(|(_, length)| *length).ok_or(Mistake::Unreadable)
}

fn any_unit(unit: &str) -> Result<u64, Mistake> {
    match unit.strip_suffix('s').unwrap_or(unit) {
        "u" | "µ" | "μ" | "n" | "micro" | "nano" if unit.ends_with('s') => Err(Mistake::TooFine),
        "milli" | "msec" | "millisecond" => Ok(1),
        "sec" | "second" => Ok(SECOND),
        "min" | "minute" => Ok(MINUTE),
        "hr" | "hour" => Ok(HOUR),
        "day" => Ok(DAY),
        "w" | "week" => Ok(7 * DAY),
        _ => exact_unit(unit),
    }
}

fn sum(text: &str, unit_length: fn(&str) -> Result<u64, Mistake>) -> Result<u64, Mistake> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.' || c == '_';
    if text == "0" {
        return Ok(0);
    }
    if text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_numeric) {
        return Err(Mistake::NoUnit(text.to_owned()));
    }
    let (mut total, mut previous_unit, mut rest) = (0, u64::MAX, text);
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = unit_length(unit)?;
        if unit >= previous_unit {
            return Err(Mistake::Unreadable);
        }
        total += product(number, unit)?;
        if total > MAX_MILLIS {
            return Err(Mistake::TooLong);
        }
        if after.is_empty() {
            return Ok(total);
        }
        (previous_unit, rest) = (unit, after);
    }
}

/// A decimal number times a unit, exactly, and no more than the limit.
fn product(number: &str, unit: u64) -> Result<u64, Mistake> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(Mistake::Unreadable);
    }
    let fraction = fraction.trim_end_matches('0');
    // No unit is divisible by 2^11, so no longer fraction gives whole milliseconds.
    let places = u32::try_from(fraction.len()).ok().filter(|n| *n <= 10);
    let scale = 10_u128.pow(places.ok_or(Mistake::TooFine)?);
    let digits = format!("0{whole}{fraction}").parse::<u128>().ok();
    let scaled = digits.and_then(|digits| digits.checked_mul(unit.into()));
    let scaled = scaled.ok_or(Mistake::TooLong)?;
    if scaled % scale != 0 {
        return Err(Mistake::TooFine);
    }
    let millis = u64::try_from(scaled / scale).ok();
    millis.filter(|n| *n <= MAX_MILLIS).ok_or(Mistake::TooLong)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, expected) in [
            ("0", 0),
            ("0s", 0),
            ("500ms", 500),
            ("1_000ms", 1000),
            ("3s", 3000),
            ("1.5s", 1500),
            ("0.001s", 1),
            ("1.500000000000000000000s", 1500),
            ("2m", 120_000),
            ("1m30s", 90_000),
            ("1h", 3_600_000),
            ("1d", 86_400_000),
            ("1d2h3m4s5ms", 93_784_005),
            ("3653d", MAX_MILLIS),
        ] {
            assert_eq!(millis(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn names_each_mistake() {
        for (text, expected) in [
            ("3", Mistake::NoUnit("3".into())),
            ("1.5", Mistake::NoUnit("1.5".into())),
            ("\"3\"", Mistake::NoUnit("3".into())),
            ("- 1", Mistake::Unlimited),
            ("- 1s", Mistake::Unlimited),
            ("\"forever\"", Mistake::Unlimited),
            ("\"3s\"", Mistake::Misspelt(3000)),
            ("3 s", Mistake::Misspelt(3000)),
            ("3S", Mistake::Misspelt(3000)),
            ("3secs", Mistake::Misspelt(3000)),
            ("5min", Mistake::Misspelt(300_000)),
            ("1m 30s", Mistake::Misspelt(90_000)),
            ("1m30 . 5s", Mistake::Misspelt(90_500)),
            (". 5s", Mistake::Misspelt(500)),
            ("5us", Mistake::TooFine),
            ("5µs", Mistake::TooFine),
            ("5ns", Mistake::TooFine),
            ("1.5ms", Mistake::TooFine),
            ("3653d1ms", Mistake::TooLong),
            (
                "99999999999999999999999999999999999999999s",
                Mistake::TooLong,
            ),
            ("1e3ms", Mistake::Unreadable),
            ("0x1d", Mistake::Unreadable),
            ("0x10s", Mistake::Unreadable),
            ("0b1s", Mistake::Unreadable),
            ("3f64", Mistake::Unreadable),
            ("3u64", Mistake::Unreadable),
            ("1m30", Mistake::Unreadable),
            ("30s1m", Mistake::Unreadable),
            ("1s1s", Mistake::Unreadable),
            ("3s * 2", Mistake::Unreadable),
            ("\"\"", Mistake::Unreadable),
        ] {
            assert_eq!(millis(text), Err(expected), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_its_own_spelling(length in 0..=MAX_MILLIS) {
            prop_assert_eq!(millis(&spelling(length)), Ok(length));
        }

        #[test]
        fn decimals_are_exact(whole in 0..3000_u64, thousandths in 0..1000_u64, unit in 0..4_usize) {
            let (name, length) = UNITS[unit];
            let expected = whole * length + thousandths * (length / 1000);
            prop_assert_eq!(millis(&format!("{whole}.{thousandths:03}{name}")), Ok(expected));
        }

        #[test]
        fn nothing_over_the_limit_is_read(length in u128::from(MAX_MILLIS) + 1.., unit in 0..5_usize) {
            prop_assert_eq!(millis(&format!("{length}{}", UNITS[unit].0)), Err(Mistake::TooLong));
        }

        #[test]
        fn every_suggestion_works(text in "([0-9._]{0,4} ?(d|h|m|s|ms|S|sec|min|µs|x|-)?){1,3}") {
            if let Ok(length) | Err(Mistake::Misspelt(length)) = millis(&text) {
                prop_assert_eq!(millis(&spelling(length)), Ok(length));
            }
        }
    }
}

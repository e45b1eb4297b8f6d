//! Kubernetes quantities as exact integers.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::quoted::Quoted;

/// An amount in thousandths. A parsed one is at most `i64::MAX` units, as in Kubernetes, so sums
/// cannot overflow and taking a pod away always undoes adding it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{} is not a quantity such as 500m, 2 or 4Gi", Quoted(.0))]
pub struct BadQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1000);
    const MAX: Self = Self(i64::MAX as i128 * 1000);

    pub fn units(count: u64) -> Self {
        Self(i128::from(count) * 1000).min(Self::MAX)
    }

    /// The product is capped at the largest quantity that can be parsed.
    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into())).min(Self::MAX)
    }

    /// How many times `each` fits in this amount.
    pub fn holds(self, each: Self) -> u32 {
        self.0
            .max(0)
            .checked_div(each.0)
            .and_then(|count| count.try_into().ok())
            .unwrap_or(u32::MAX)
    }

    /// As Kubernetes counts the resource: CPU in thousandths, and all else in units.
    pub fn whole_number(self, resource: &str) -> i64 {
        i64::try_from(if resource == "cpu" { self.0 } else { self.0 / 1000 }).unwrap_or(i64::MAX)
    }

    /// Unlike parsing, refuses an amount that is too large.
    pub fn exact(text: &str) -> Option<Self> {
        thousandths(text).map(Self).filter(|amount| *amount <= Self::MAX)
    }

    pub fn thousandths(self) -> i128 {
        self.0
    }

    /// Rounds down to a thousandth of a CPU, or to a whole unit of any other resource.
    pub fn percent(self, percent: u32, resource: &str) -> Self {
        let grain = if resource == "cpu" { 1 } else { Self::ONE.0 };
        Self(self.0.saturating_mul(percent.into()) / 100 / grain * grain)
    }

    pub fn fits_in_thousandths(self) -> bool {
        i64::try_from(self.0).is_ok()
    }

    /// `None` if `whole` is zero.
    pub fn millionths_of(self, whole: Self) -> Option<i128> {
        (self.0 * 1_000_000).checked_div(whole.0)
    }

    /// For people: a large amount to a tenth of its binary unit, rounded down.
    pub fn rounded(self) -> String {
        let units = [("Ti", 40), ("Gi", 30), ("Mi", 20)];
        let mut tenths = units.into_iter().map(|(unit, power)| (unit, (self.0 / 100) >> power));
        match tenths.find(|(_, tenths)| *tenths >= 10) {
            Some((unit, tenths)) if tenths % 10 == 0 => format!("{}{unit}", tenths / 10),
            Some((unit, tenths)) => format!("{}.{}{unit}", tenths / 10, tenths % 10),
            None => format!("{self:#}"),
        }
    }

    /// For metrics only.
    #[allow(clippy::cast_precision_loss, reason = "Prometheus takes nothing but floats")]
    pub fn approximate(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// This amount's share of `whole`, in millionths from none to all.
    pub fn share_of(self, whole: Self) -> u32 {
        let share = self.min(whole).millionths_of(whole);
        share.and_then(|share| u32::try_from(share).ok()).unwrap_or(0)
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A suffix as powers of ten and of two.
fn scale(suffix: &str) -> Option<(i64, u32)> {
    let position = |units: [&'static str; 6]| (1..).zip(units).find(|(_, unit)| *unit == suffix);
    if let Some((power, _)) = position(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some((0, 10 * power));
    }
    if let Some((power, _)) = position(["k", "M", "G", "T", "P", "E"]) {
        return Some((3 * i64::from(power), 0));
    }
    match suffix {
        "" => Some((0, 0)),
        "m" => Some((-3, 0)),
        "u" => Some((-6, 0)),
        "n" => Some((-9, 0)),
        _ => Some((suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0)),
    }
}

fn thousandths(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (tens, twos) = scale(suffix)?;
    if text.starts_with('-') {
        return Some(0);
    }
    let tens = tens + 3 - i64::try_from(fraction.len()).ok()?;
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|byte| u128::from(byte - b'0'));

    // Long multiplication, since a binary suffix lifts digits from below a thousandth above it.
    let (mut carry, mut inexact) = (0, false);
    for (_, digit) in (tens..0).zip(digits.by_ref().rev()) {
        let product = (digit << twos) + carry;
        carry = product / 10;
        inexact |= product % 10 != 0;
    }
    let scaled = digits
        .fold(0_u128, |value, digit| value.saturating_mul(10).saturating_add(digit))
        .saturating_mul(1 << twos)
        .saturating_mul(10_u128.saturating_pow(tens.max(0).try_into().unwrap_or(u32::MAX)))
        .saturating_add(carry + u128::from(inexact));
    Some(i128::try_from(scaled).unwrap_or(i128::MAX))
}

/// Rounds up to a thousandth. A negative amount, which no pod or node may have, reads as zero.
impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let value = thousandths(text.trim()).ok_or_else(|| BadQuantity(text.to_owned()))?;
        Ok(Self(value).min(Self::MAX))
    }
}

/// The shortest exact form that Kubernetes reads. `{:#}` writes a decimal: 50.1 for 50100m.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = self.0 / 1000;
        if self.0 % 1000 != 0 && units > 0 && f.alternate() {
            return f.write_str(format!("{units}.{:03}", self.0 % 1000).trim_end_matches('0'));
        } else if self.0 % 1000 != 0 {
            return write!(f, "{}m", self.0);
        }
        let scaled = |suffixes: [&str; 4], base: i128| {
            let sizes = (1..).zip(suffixes).map(|(power, suffix)| (base.pow(power), suffix));
            sizes
                .filter(|(size, _)| units % size == 0)
                .last()
                .map(|(size, suffix)| format!("{}{suffix}", units / size))
        };
        let forms = [scaled(["Ki", "Mi", "Gi", "Ti"], 1024), scaled(["k", "M", "G", "T"], 1000)];
        // Small amounts are counts, and read better whole.
        let shortest =
            forms.into_iter().flatten().filter(|_| units >= 1_000_000).min_by_key(String::len);
        f.write_str(&shortest.unwrap_or_else(|| units.to_string()))
    }
}

impl Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Quantity {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

/// The API server sends text; people write bare numbers too.
struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 500m, 2 or 4Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        let cases = [
            ("0", 0),
            ("100m", 100),
            ("0.1", 100),
            (".5", 500),
            ("+2.", 2000),
            ("1n", 1),
            ("1.0001", 1001),
            ("1k", 1_000_000),
            ("1e3", 1_000_000),
            ("12E-1", 1200),
            ("1.5Gi", 1_610_612_736_000),
            ("1E", 1_000_000_000_000_000_000_000),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1.000000000000000000000000000000000000000000001", 1001),
            ("1e-999", 1),
            ("0e999", 0),
            ("-1", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse(), Ok(Quantity(expected)), "{text}");
        }
    }

    #[test]
    fn every_digit_counts_under_a_binary_suffix() {
        let cases = [
            (".777777777777777772226Ei", 896_716_725_805_325_419_378),
            ("1.000000000000000000000000000001Ei", (1000 << 60) + 1),
            ("0.999999999999999999999999999999999999999999999Ki", 1_024_000),
            ("0.0000009765625Ki", 1),
            ("0.0000009765626Ki", 2),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse(), Ok(Quantity(expected)), "{text}");
        }
    }

    #[test]
    fn quantities_print_as_people_write_them() {
        for text in ["0", "1500m", "2", "2048", "1408Mi", "2Gi", "10G", "1000001"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn huge_quantities_are_capped() {
        for text in ["8Ei", "1e999999999", &"9".repeat(200), &format!("{}Ei", "9".repeat(60))] {
            assert_eq!(text.parse(), Ok(Quantity::MAX), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Gi", "1K", "1GB", "1 Gi", "1.2.3", "1e", "--1", "1,5"] {
            assert_eq!(text.parse::<Quantity>(), Err(BadQuantity(text.into())));
        }
    }
}

//! Quantities against big-integer arithmetic, and lists of them.

#![no_main]

use berth_fuzz::model::{Quantity, Resources};
use berth_fuzz::{assert_one_bounded_line, assert_recordable, stretched};
use num_bigint::BigUint;

const MAX: i128 = i64::MAX as i128 * 1000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = stretched(&String::from_utf8_lossy(data));
    quantity(&text);
    list(&text);

    // Coverage does not reward long numbers, which is where rounding goes wrong.
    if let [suffix, point, digits @ ..] = data {
        let mut number: String = digits.iter().map(|byte| char::from(b'0' + byte % 10)).collect();
        number.insert(usize::from(*point) % (digits.len() + 1), '.');
        let suffix = DECIMAL.iter().chain(&BINARY).cycle().nth(usize::from(*suffix)).unwrap();
        quantity(&(number + suffix));
    }
});

/// Thousandths, rounded up and not capped.
fn reference(text: &str) -> Option<BigUint> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    let (fraction, suffix) =
        rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
    let number: BigUint = [whole, fraction].concat().parse().ok()?;
    let (number, tens) = if let Some(at) = BINARY.iter().position(|unit| *unit == suffix) {
        (number << (10 * (at + 1)), 0)
    } else if let Some(at) = DECIMAL.iter().position(|unit| *unit == suffix) {
        (number, 3 * at as i64 - 9)
    } else {
        (number, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())
    };
    if text.starts_with('-') {
        return Some(0_u8.into());
    }
    // Beyond this, any number so long is above the cap or below a thousandth.
    let reach = text.len() as i64 + 50;
    let tens = (tens + 3 - fraction.len() as i64).clamp(-reach, reach);
    let power = BigUint::from(10_u8).pow(tens.unsigned_abs() as u32);
    Some(if tens < 0 { (number + &power - 1_u8) / power } else { number * power })
}

fn quantity(text: &str) {
    let in_range = |exact: BigUint| i128::try_from(exact).ok().filter(|exact| *exact <= MAX);
    let exact = Quantity::exact(text).map(Quantity::thousandths);
    assert_eq!(exact, reference(text).and_then(in_range), "{text:?}");

    let parsed = text.parse::<Quantity>();
    let capped = reference(text.trim()).map(|exact| in_range(exact).unwrap_or(MAX));
    assert_eq!(parsed.as_ref().ok().map(|amount| amount.thousandths()), capped, "{text:?}");
    assert_eq!(serde_json::from_value(text.into()).ok().as_ref(), parsed.as_ref().ok());
    match parsed {
        Ok(amount) => assert_eq!(Quantity::exact(&amount.to_string()), Some(amount), "{text:?}"),
        Err(bad) => assert_one_bounded_line(&bad.to_string()),
    }
}

fn list(text: &str) {
    let resources = match Resources::from_pairs(text) {
        Ok(resources) => resources,
        Err(bad) => return assert_one_bounded_line(&bad.to_string()),
    };
    assert_recordable(&resources);

    let mut last_wins = Resources::default();
    for (name, amount) in text.split(',').map(|pair| pair.split_once('=').unwrap()) {
        last_wins.set(name.trim(), amount.parse().unwrap());
    }
    assert_eq!(resources, last_wins);

    let printed: String = resources.iter().map(|(name, each)| format!(",{name}={each}")).collect();
    assert_eq!(Resources::from_pairs(&format!("cpu=0{printed}")).as_ref(), Ok(&resources));

    let mut sum = resources.times(2);
    let before = sum.clone();
    sum.add(&resources);
    sum.subtract(&resources);
    assert_eq!(sum, before);
}

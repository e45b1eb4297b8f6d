//! Shares of a capacity, compared exactly.

use num_bigint::BigInt;
use num_integer::Integer;

use crate::model::{Quantity, Resources};

/// Puts every resource's share over one denominator, which can be far too large for a machine word.
pub struct Shares(Vec<(String, BigInt)>);

impl Shares {
    pub fn new(capacity: &Resources) -> Self {
        let sizes = || {
            capacity
                .iter()
                .filter(|(_, size)| *size > Quantity::ZERO)
                .map(|(name, size)| (name, BigInt::from(size.thousandths())))
        };
        let whole = sizes().fold(BigInt::from(1), |whole, (_, size)| whole.lcm(&size));
        Self(sizes().map(|(name, size)| (name.to_owned(), &whole / size)).collect())
    }

    /// The numerator of the largest share.
    pub fn of(&self, amount: impl Fn(&str) -> Quantity) -> BigInt {
        self.0
            .iter()
            .map(|(name, weight)| weight * amount(name).thousandths())
            .max()
            .unwrap_or_default()
    }
}

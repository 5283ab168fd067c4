//! Runs at a tenth of the size, which show how a figure grows.

use std::ops::Div;

/// `full`, or a tenth of it with `TENANTRY_TEST_TENTH=1`.
pub fn scaled<T: Div<Output = T> + From<u8>>(full: T) -> T {
    let is_tenth = std::env::var("TENANTRY_TEST_TENTH").is_ok_and(|value| value == "1");
    if is_tenth { full / T::from(10) } else { full }
}

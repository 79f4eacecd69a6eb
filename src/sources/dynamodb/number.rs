//! DynamoDB's numbers, which are decimals of up to 38 digits, in text.

/// DynamoDB's numbers lie between 1E-130 and 1E+126.
const LARGEST_EXPONENT: i32 = 200;

/// The number with no exponent and no needless zero, so that equal numbers are equal texts.
pub(super) fn canonical_number(text: &str) -> Option<String> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent =
        exponent.parse().ok().filter(|exponent| (-LARGEST_EXPONENT..=LARGEST_EXPONENT).contains(exponent))?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = [whole, fraction].concat();
    if all_digits.is_empty() || !all_digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = all_digits.trim_start_matches('0');
    // How many of the significant digits stand before the point.
    let point = significant.len() as isize - fraction.len() as isize + exponent as isize;
    let digits = significant.trim_end_matches('0');
    Some(match usize::try_from(point) {
        _ if digits.is_empty() => "0".into(),
        Ok(point) if point >= digits.len() => format!("{sign}{digits}{}", "0".repeat(point - digits.len())),
        Ok(point @ 1..) => format!("{sign}{}.{}", &digits[..point], &digits[point..]),
        _ => format!("{sign}0.{}{digits}", "0".repeat(point.unsigned_abs())),
    })
}

/// The float that prints as this very number, if there is one.
pub(super) fn exact_float(text: &str) -> Option<f64> {
    let float: f64 = text.parse().ok()?;
    (canonical_number(text)? == float.to_string()).then_some(float)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_numbers_have_one_text() {
        for (texts, canonical) in [
            (&["100", "1E+2", "0100.00", "+.1e3"][..], "100"),
            (&["-1.50", "-15e-1"], "-1.5"),
            (&["0.025", "25E-3"], "0.025"),
            (&["0.5", ".50"], "0.5"),
            (&["0", "-0.00", "0e9"], "0"),
        ] {
            for text in texts {
                assert_eq!(canonical_number(text).as_deref(), Some(canonical), "{text}");
            }
        }
        for text in ["", ".", "1e", "one", "1e999999", "--1"] {
            assert_eq!(canonical_number(text), None, "{text}");
        }
    }

    #[test]
    fn a_float_stands_only_for_a_number_that_it_does_not_round() {
        assert_eq!(["19.99", "1E+30", "0.10"].map(exact_float), [Some(19.99), Some(1e30), Some(0.1)]);
        assert_eq!(["0.12345678901234567891", "18446744073709551617"].map(exact_float), [None, None]);
    }
}

//! Functions of NUMERIC whose results have more digits than a float.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::{Outcome, number};

const SCALE: i64 = 9;
/// A NUMERIC is less than e to this power.
const LARGEST_EXPONENT: f64 = 66.8;

fn plain(value: &BigDecimal, digits: i64) -> String {
    value.with_scale_round(digits, RoundingMode::HalfUp).to_plain_string()
}

/// Each step of Halley's method triples the digits that are right.
fn logarithm(value: &BigDecimal) -> Option<BigDecimal> {
    let mut guess = BigDecimal::try_from(value.to_f64()?.ln()).ok()?;
    for _ in 0..2 {
        let power = guess.exp();
        guess = (guess + (value - &power).double() / (value + power)).with_prec(60);
    }
    Some(guess)
}

fn exponential(exponent: &BigDecimal) -> Option<BigDecimal> {
    match exponent.to_f64()? {
        size if size < -LARGEST_EXPONENT => Some(BigDecimal::zero()),
        LARGEST_EXPONENT.. => None,
        _ => Some(exponent.exp()),
    }
}

fn raised(base: &BigDecimal, exponent: &BigDecimal) -> Option<BigDecimal> {
    let whole = exponent.to_i64().filter(|_| exponent.is_integer());
    match whole {
        Some(0) => Some(1.into()),
        _ if base.is_zero() => (*exponent > BigDecimal::zero()).then(BigDecimal::zero),
        Some(whole @ -1000..=1000) => Some(base.powi(whole)),
        Some(whole) if whole % 2 != 0 && *base < BigDecimal::zero() => {
            raised(&base.abs(), exponent).map(|value| -value)
        }
        Some(_) => exponential(&(logarithm(&base.abs())? * exponent)),
        None => exponential(&(logarithm(base)? * exponent)),
    }
}

pub fn power(name: &str, arguments: &[&str]) -> Outcome {
    let values: Vec<BigDecimal> = arguments.iter().map(|text| number(text)).collect::<Outcome<_>>()?;
    let result = match (name, &values[..]) {
        ("sqrt", [value]) => value.sqrt(),
        ("exp", [value]) => exponential(value),
        (_, [base, exponent]) => raised(base, exponent),
        _ => None,
    };
    result
        .map(|value| plain(&value, SCALE))
        .ok_or_else(|| format!("{} is not defined here, or too large", name.to_uppercase()))
}

/// `flags` is what stands between `%` and `f`, with a comma for the mark that groups digits.
pub fn fixed_point(value: &str, flags: &str, digits: i64) -> Outcome {
    let text = plain(&number(value)?, digits.min(1000));
    let flags = flags.split('.').next().unwrap_or_default();
    let width = flags.trim_start_matches(|flag| "-+ 0#,".contains(flag));
    let has = |flag| flags[..flags.len() - width.len()].contains(flag);
    let sign =
        if value.starts_with('-') { "-" } else { ["+", " "].into_iter().find(|flag| has(*flag)).unwrap_or_default() };
    let mut unsigned = text.trim_start_matches('-').to_owned();
    let point = unsigned.find('.').unwrap_or(unsigned.len());
    if has(",") {
        (1..point).rev().skip(2).step_by(3).for_each(|place| unsigned.insert(place, ','));
    }
    let width = width.parse::<u16>().unwrap_or(0).into();
    Ok(match (has("-"), has("0")) {
        (true, _) => format!("{:<width$}", format!("{sign}{unsigned}")),
        (_, true) => format!("{sign}{unsigned:0>0$}", usize::saturating_sub(width, sign.len())),
        _ => format!("{:>width$}", format!("{sign}{unsigned}")),
    })
}

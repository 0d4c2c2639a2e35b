//! Reads the values of options, whether from the command line, a variable or a test's source.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;

const LONGEST_TIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A value, and how the user wrote it.
#[derive(Clone, Debug)]
pub(super) struct Given<T> {
    pub value: T,
    pub text: String,
}

impl<T: FromStr<Err: Display>> FromStr for Given<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Given { value: text.parse().map_err(|e: T::Err| e.to_string())?, text: text.into() })
    }
}

/// Names separated by commas or spaces, in any letter case. `none` is the empty list.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct List<T>(pub BTreeSet<T>);

impl<T: ValueEnum + Ord> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        let words = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
        let member = |word: &str| {
            T::from_str(&word.replace('_', "-"), true).map_err(|_| {
                let known = T::value_variants().iter().filter_map(T::to_possible_value);
                let known: Vec<String> = known.map(|value| value.get_name().into()).collect();
                format!("`{}` is not one of {}", word.escape_debug(), known.join(", "))
            })
        };
        words.map(member).collect::<Result<_, _>>().map(List)
    }
}

/// The union of an option's lists, or `None` if it was not given. A blank variable is not given.
pub(super) fn union<T: Ord + Copy>(lists: &[Given<List<T>>]) -> Option<BTreeSet<T>> {
    let is_given = lists.iter().any(|list| !list.text.trim().is_empty());
    is_given.then(|| lists.iter().flat_map(|list| &list.value.0).copied().collect())
}

/// A length of time with its unit, or `0`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time(pub Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(time) if time <= LONGEST_TIME => Ok(Time(time)),
            Ok(_) => Err("expected at most 30 days"),
            Err(_) => Err("expected a time with its unit, such as 50ms, 10s or 2min, or else 0"),
        }
    }
}

pub(super) fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e9);
    seconds.ok_or("expected a number of seconds above 0, such as 10 or 0.5")
}

/// A budget: a time, or a bare number of seconds as `--seconds` takes it.
pub(super) fn budget(text: &str) -> Result<Duration, &'static str> {
    let time = seconds(text).map(Duration::from_secs_f64).ok();
    let time = time.or_else(|| Some(text.parse::<Time>().ok()?.0)).filter(|time| !time.is_zero());
    time.ok_or("expected a time above 0, such as 90s or 10min")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Check;

    #[test]
    fn lists_forgive_spaces_and_case_and_name_what_they_know() {
        let both = List([Check::Races, Check::WeakMemory].into());
        for text in ["races,weak-memory", " Weak_Memory , RACES,", "races weak-memory races"] {
            assert_eq!(text.parse().as_ref(), Ok(&both));
        }
        assert_eq!("None".parse(), Ok(List::<Check>([].into())));
        let error = "races,luck".parse::<List<Check>>().unwrap_err();
        assert!(error.starts_with("`luck` is not one of races, weak-memory"), "{error}");
    }

    #[test]
    fn a_time_needs_its_unit_unless_it_is_zero() {
        for (text, millis) in [("0", 0), (" 50 MS ", 50), ("0.5s", 500), ("10s 0ns", 10_000)] {
            assert_eq!(text.parse(), Ok(Time(Duration::from_millis(millis))));
        }
        for text in ["50", "", "-1s", "soon", "400days"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }
}

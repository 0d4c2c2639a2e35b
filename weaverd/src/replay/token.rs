//! The replay token: a schedule, and enough about its execution to notice a different one.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use data_encoding::BASE32_DNSSEC;

use crate::schedule::{Choice, ChoiceKind, Rules, Schedule, Segment, ThreadId};

const VERSION: u32 = 2;

/// In a token, a segment of this thread stands for that many steps under the default policy.
pub const BY_DEFAULT: ThreadId = ThreadId(u16::MAX);

const LIBTEST: u64 = 1;
const WHOLE_PROGRAM: u64 = 2;
const HAS_PATIENCE: u64 = 4;
const HAS_SEARCH: u64 = 8;
const HAS_RULES: u64 = 16;
const HAS_CHOICES: u64 = 32;

/// One execution of one search. It holds no addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Token {
    /// Who runs when.
    pub schedule: Schedule,
    /// Which of the test's searches, from 0.
    pub search: u32,
    /// Whether the program was launched as a libtest binary.
    pub libtest: bool,
    /// Whether the search ran from the first spawn to the exit.
    pub whole_program: bool,
    /// A digest of the program's code.
    pub build: u16,
    /// For each segment, a digest of the kinds of step that it took.
    pub checks: Vec<u8>,
    /// Whether it has format 1, whose steps were counted differently.
    pub is_first_format: bool,
}

/// Why some text is not a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// It does not begin like one.
    #[error("this is not a replay token: copy the word that starts with `w2-` from the report")]
    NotAToken,
    /// Another version of Weaver made it.
    #[error(
        "this token has format {0}, and this weaverd reads formats 1 and {VERSION}: use the weaverd that \
         made it, or search again"
    )]
    Version(u32),
    /// Its checksum does not match.
    #[error("this token is garbled or cut short: copy all of it from the report again")]
    Garbled,
}

impl Token {
    fn numbers(&self) -> Vec<u64> {
        let schedule = &self.schedule;
        let flag = |bit, set| if set { bit } else { 0 };
        let flags = flag(LIBTEST, self.libtest)
            | flag(WHOLE_PROGRAM, self.whole_program)
            | flag(HAS_PATIENCE, schedule.patience.is_some())
            | flag(HAS_SEARCH, self.search > 0)
            | flag(HAS_RULES, schedule.rules != Rules::default() && !self.is_first_format)
            | flag(HAS_CHOICES, !schedule.choices.is_empty());
        let mut numbers = vec![flags, self.build.into(), schedule.seed];
        numbers.extend(schedule.patience);
        numbers.extend((self.search > 0).then_some(u64::from(self.search)));
        if flags & HAS_RULES != 0 {
            let Rules { without, faults, stall } = &schedule.rules;
            numbers.push(without.iter().map(|check| 1 << *check as u64).sum());
            numbers.push(faults.iter().map(|fault| 1 << *fault as u64).sum());
            numbers.push(stall.as_nanos().try_into().unwrap_or(u64::MAX));
        }
        numbers.extend((flags & HAS_CHOICES != 0).then_some(schedule.choices.len() as u64));
        for choice in &schedule.choices {
            let head = u64::from(choice.thread.0) << 5 | choice.kind as u64;
            numbers.extend([head, choice.ordinal.into(), choice.alternative.into()]);
        }
        for (at, segment) in schedule.segments.iter().enumerate() {
            let stalls = !segment.stall.is_zero();
            let check = self.checks.get(at).copied().unwrap_or_default();
            let head = u64::from(segment.thread.0) << 9 | u64::from(stalls) << 8 | u64::from(check);
            numbers.extend([head, segment.steps]);
            numbers.extend(stalls.then(|| segment.stall.as_nanos().try_into().unwrap_or(u64::MAX)));
        }
        numbers
    }

    fn from_numbers(numbers: &[u64]) -> Option<Token> {
        let ([flags, build, seed], rest) = numbers.split_first_chunk()?;
        let mut rest = rest.iter().copied();
        let mut token = Token {
            schedule: Schedule { seed: *seed, ..Schedule::default() },
            libtest: flags & LIBTEST != 0,
            whole_program: flags & WHOLE_PROGRAM != 0,
            build: (*build).try_into().ok()?,
            ..Token::default()
        };
        if flags & HAS_PATIENCE != 0 {
            token.schedule.patience = Some(rest.next()?);
        }
        if flags & HAS_SEARCH != 0 {
            token.search = rest.next()?.try_into().ok()?;
        }
        if flags & HAS_RULES != 0 {
            let (without, faults) = (members(rest.next()?), members(rest.next()?));
            token.schedule.rules =
                Rules { without, faults, stall: Duration::from_nanos(rest.next()?) };
        }
        for _ in 0..if flags & HAS_CHOICES != 0 { rest.next()? } else { 0 } {
            let head = rest.next()?;
            token.schedule.choices.push(Choice {
                thread: ThreadId((head >> 5).try_into().ok()?),
                kind: *ChoiceKind::ALL.get(head as usize % 32)?,
                ordinal: rest.next()?.try_into().ok()?,
                alternative: rest.next()?.try_into().ok()?,
            });
        }
        while let Some(head) = rest.next() {
            let (thread, steps) = (ThreadId((head >> 9).try_into().ok()?), rest.next()?);
            let stall = Duration::from_nanos(if head & 1 << 8 != 0 { rest.next()? } else { 0 });
            token.schedule.segments.push(Segment { thread, steps, stall });
            token.checks.push(head as u8);
        }
        Some(token)
    }
}

/// The values whose bits are set.
fn members<T: ValueEnum + Ord>(bits: u64) -> std::collections::BTreeSet<T> {
    (0..)
        .zip(T::value_variants())
        .filter(|(bit, _)| bits >> bit & 1 != 0)
        .map(|(_, value)| value.clone())
        .collect()
}

fn checksum(body: &[u8]) -> [u8; 3] {
    let [first, second, third, _] = crc32fast::hash(body).to_le_bytes();
    [first, second, third]
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        for number in self.numbers() {
            leb128::write::unsigned(&mut bytes, number).map_err(|_| fmt::Error)?;
        }
        bytes.extend(checksum(&bytes));
        let version = if self.is_first_format { 1 } else { VERSION };
        write!(f, "w{version}-{}", BASE32_DNSSEC.encode(&bytes))
    }
}

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Token, TokenError> {
        // A terminal may have wrapped it.
        let text = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let parts = text.strip_prefix('w').and_then(|rest| rest.split_once('-'));
        let (version, body) = parts.ok_or(TokenError::NotAToken)?;
        match version.parse().map_err(|_| TokenError::NotAToken)? {
            1 => decode(body).and_then(of_first_format).ok_or(TokenError::Garbled),
            VERSION => decode(body).ok_or(TokenError::Garbled),
            other => Err(TokenError::Version(other)),
        }
    }
}

/// Format 1 had no rules and no choices, because only threads were chosen.
fn of_first_format(mut token: Token) -> Option<Token> {
    let rules = std::mem::replace(&mut token.schedule.rules, Rules::sequential());
    let is_valid = rules == Rules::default() && token.schedule.choices.is_empty();
    is_valid.then_some(Token { is_first_format: true, ..token })
}

fn decode(text: &str) -> Option<Token> {
    let bytes = BASE32_DNSSEC.decode(text.as_bytes()).ok()?;
    let (mut body, _) = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum)?;
    let mut numbers = Vec::new();
    while !body.is_empty() {
        numbers.push(leb128::read::unsigned(&mut body).ok()?);
    }
    Token::from_numbers(&numbers)
}

#[cfg(test)]
pub(super) mod tests {
    use fastrand::Rng;

    use super::*;

    pub fn arbitrary(random: &mut Rng) -> Token {
        let number = |random: &mut Rng| random.u64(..) >> random.u32(..64);
        let segment = |random: &mut Rng| Segment {
            thread: ThreadId(number(random) as u16),
            steps: number(random),
            stall: Duration::from_nanos(number(random) * u64::from(random.bool())),
        };
        let segments: Vec<_> = (0..random.usize(..6)).map(|_| segment(random)).collect();
        let choice = |random: &mut Rng| Choice {
            thread: ThreadId(number(random) as u16),
            kind: ChoiceKind::ALL[random.usize(..ChoiceKind::ALL.len())],
            ordinal: number(random) as u32,
            alternative: number(random) as u32,
        };
        let (without, faults) = (members(random.u64(..)), members(random.u64(..)));
        let rules = Rules { without, faults, stall: Duration::from_nanos(number(random)) };
        Token {
            is_first_format: false,
            checks: segments.iter().map(|_| random.u8(..)).collect(),
            search: random.u32(..3),
            libtest: random.bool(),
            whole_program: random.bool(),
            build: random.u16(..),
            schedule: Schedule {
                seed: number(random),
                patience: random.bool().then(|| number(random)),
                segments,
                choices: (0..random.usize(..4)).map(|_| choice(random)).collect(),
                rules: if random.bool() { rules } else { Rules::default() },
            },
        }
    }

    #[test]
    fn tokens_round_trip_and_damage_is_noticed() {
        let mut random = Rng::with_seed(1);
        for _ in 0..5000 {
            let token = arbitrary(&mut random);
            let text = token.to_string();
            assert_eq!(text.parse().as_ref(), Ok(&token));
            let damaged = crate::replay::mutate(&text, &mut random);
            if let Ok(read) = String::from_utf8_lossy(&damaged).parse::<Token>() {
                assert!(read == token || read.is_first_format, "{text} was misread");
            }
        }
    }

    #[test]
    fn any_body_with_a_good_checksum_is_read_or_refused() {
        let mut random = Rng::with_seed(2);
        for _ in 0..5000 {
            let mut bytes: Vec<u8> = (0..random.usize(..24)).map(|_| random.u8(..)).collect();
            bytes.extend(checksum(&bytes));
            match format!("w2-{}", BASE32_DNSSEC.encode(&bytes)).parse::<Token>() {
                Ok(token) => assert_eq!(token.to_string().parse(), Ok(token)),
                Err(error) => assert_eq!(error, TokenError::Garbled),
            }
        }
    }

    #[test]
    fn a_token_of_format_1_opens_whole_and_chooses_only_threads() {
        let text = "w1-0b3cm080bona411dl84kufljis";
        let token: Token = text.parse().unwrap();
        let runs = token.schedule.segments.iter().map(|run| (run.thread.0, run.steps));
        assert_eq!(runs.collect::<Vec<_>>(), [(0, 46), (1, 45), (2, 79)]);
        assert_eq!((&token.schedule.rules, &*token.to_string()), (&Rules::sequential(), text));
    }

    #[test]
    fn the_bits_of_rules_keep_their_meaning() {
        use crate::schedule::{Check, Fault};
        assert_eq!(members(0b10010), [Check::WeakMemory, Check::RandomBytes].into());
        assert_eq!(members(0b01001), [Fault::ShortIo, Fault::NoSpace].into());
    }

    #[test]
    fn each_mistake_has_its_own_error() {
        let text = Token::default().to_string();
        assert_eq!("./program".parse::<Token>(), Err(TokenError::NotAToken));
        assert_eq!(text.replacen('2', "3", 1).parse::<Token>(), Err(TokenError::Version(3)));
        assert_eq!(text[..text.len() - 2].parse::<Token>(), Err(TokenError::Garbled));
        let wrapped = format!(" {}\n{}", &text[..6], text[6..].to_uppercase());
        assert_eq!(wrapped.parse(), Ok(Token::default()));
    }
}

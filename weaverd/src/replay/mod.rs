//! Schedules as text: tokens to paste, and files of them to commit.

mod regression;
mod token;

pub use regression::{RegressionError, RegressionFile};
pub use token::{Token, TokenError};

/// Damages `text` in one to three places.
#[cfg(test)]
fn mutate(text: &str, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(1..=3) {
        let at = random.usize(..=bytes.len());
        let byte = if random.bool() { random.alphanumeric() as u8 } else { random.u8(..) };
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 if at < bytes.len() => drop(bytes.remove(at)),
            2 if at < bytes.len() => bytes[at] = byte,
            _ => bytes.insert(at, byte),
        }
    }
    bytes
}

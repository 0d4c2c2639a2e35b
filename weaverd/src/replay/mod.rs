//! Schedules as text: tokens to paste, and files of them to commit.

mod notation;
mod overflow;
mod regression;
mod token;

pub use notation::{Landmark, Scenario};
pub use overflow::{pasteable, read_pasted};
pub use regression::{RegressionError, RegressionFile, Saved};
pub use token::{BY_DEFAULT, Token, TokenError};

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

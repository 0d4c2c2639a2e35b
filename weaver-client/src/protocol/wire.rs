//! The form of a message: one line holding `weaver`, the sender's version, a checksum and JSON.
//!
//! Every message carries the version, so the first one in either direction is the handshake.

use std::fmt;

use nanoserde::{DeJson, SerJson};

/// The version of this client. It works with the `weaverd` of exactly this version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Something that can cross between processes.
pub trait Message: SerJson + DeJson {}

impl<T: SerJson + DeJson> Message for T {}

/// Why a message could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireError {
    /// It came from this other version of Weaver.
    Version(String),
    /// It is not a message, for this reason.
    Garbled(String),
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(other) => write!(f, "it comes from Weaver {other}, not {VERSION}"),
            Self::Garbled(reason) => write!(f, "it is garbled ({reason})"),
        }
    }
}

impl std::error::Error for WireError {}

/// The line for a message, without a line break.
pub fn encode(message: &impl Message) -> String {
    let json = message.serialize_json();
    format!("weaver {VERSION} {} {json}", checksum(&json))
}

/// The message on a line.
pub fn decode<T: Message>(line: &[u8]) -> Result<T, WireError> {
    let line = str::from_utf8(line).map_err(|error| WireError::Garbled(error.to_string()))?;
    let (version, body) = line
        .strip_prefix("weaver ")
        .and_then(|rest| rest.split_once(' '))
        .ok_or_else(|| WireError::Garbled("no version".into()))?;
    if version != VERSION {
        return Err(WireError::Version(version.into()));
    }
    // The JSON parser can panic or hang on damaged text, and a subject may corrupt its own memory.
    let (_, json) = body
        .split_once(' ')
        .filter(|(sum, json)| sum.parse() == Ok(checksum(json)))
        .ok_or_else(|| WireError::Garbled("wrong checksum".into()))?;
    T::deserialize_json(json).map_err(|error| WireError::Garbled(error.to_string()))
}

/// FNV-1a.
fn checksum(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

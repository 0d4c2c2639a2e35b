//! What the client and `weaverd` say to each other.

mod call;
pub mod directed;
mod message;
#[cfg(test)]
mod tests;
mod wire;

pub use call::{CHANNEL_FD, CHANNEL_VARIABLE, Call, Op};
pub use message::{
    Answer, FIRST_SAVED_TRIAL, Failure, Reply, SERVING_VARIABLE, SUSPENSION, SearchKind,
    SearchRequest, SearchResult, Stage, Trial,
};
pub use wire::{Message, VERSION, WireError, decode, encode};

//! Requests from a traced test to its controller.
//!
//! A request is one `write` of a [`Call`] to [`CHANNEL_FD`], a pipe that the controller emulates.
//! It answers through the call's return value, so a request costs one stop and no encoding.

/// The descriptor of the pipe in a traced test.
pub const CHANNEL_FD: i32 = 1000;

/// Set in a traced test, to the controller's version. Child processes inherit the variable but
/// not the pipe.
pub const CHANNEL_VARIABLE: &str = "WEAVER_CHANNEL";

/// One request.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// An [`Op`].
    pub op: u64,
    /// A number whose meaning depends on `op`.
    pub value: u64,
    /// The address of the payload in the traced process.
    pub data: u64,
    /// The payload's length in bytes.
    pub len: u64,
}

/// What a [`Call`] asks for.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Hands the payload to whoever launched this test. Returns 0.
    Tell,
    /// Starts a search; the payload holds its options, and `value` is 1 if all that the body does
    /// before [`Op::Race`] is set-up. Returns [`Op::EXECUTE`] once for every
    /// execution, each of which ends in [`Op::Finish`], and at last the length of the result, to
    /// be read with [`Op::Fetch`]. Inside an execution it returns [`Op::NESTED`].
    Search,
    /// Copies the caller's latest reply into the payload.
    Fetch,
    /// Parks the caller until [`Op::Race`].
    Gate,
    /// Ends set-up. Waits for `value` threads to reach [`Op::Gate`], releases them, and returns
    /// when each has called [`Op::Done`]. Executions restart from here where they can.
    Race,
    /// Says that a gated thread has played its part. It stays parked if `value` is 0.
    Done,
    /// Records the payload as something that this execution observed.
    Observe,
    /// Ends the execution: passed if `value` is 0, else failed as the payload describes.
    Finish,
    /// A request for whatever drives this execution, such as setting a breakpoint.
    Direct,
}

impl Op {
    /// [`Op::Search`]'s reply when the caller is to run the body and then finish.
    pub const EXECUTE: u64 = 0;
    /// [`Op::Search`]'s reply when the caller is to run the body as part of an enclosing search.
    pub const NESTED: u64 = u32::MAX as u64;

    /// The operation with this number.
    pub fn from_number(number: u64) -> Option<Op> {
        use Op::*;
        [Tell, Search, Fetch, Gate, Race, Done, Observe, Finish, Direct]
            .into_iter()
            .find(|op| *op as u64 == number)
    }
}

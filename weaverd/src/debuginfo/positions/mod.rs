//! Resolves a [`CodePosition`](weaver::CodePosition) to the instructions at which to stop.
//!
//! A position becomes one [`Site`] for each copy of its function. A line is a set of addresses.
//! Anything with a start and an end is a [`Region`], since an address alone cannot say whether a
//! thread got there by way of the call or function in question.

mod body;
mod callee;
mod catalog;
mod error;
mod flow;
pub(super) mod line_table;
mod lookup;
mod matching;
mod name;
mod resolve;
mod unrolled;

use std::ops::Range;

pub use catalog::{Catalog, CopyId};
pub use error::PositionError;
pub use lookup::is_dependency;
pub use resolve::Grain;

use crate::address::FileAddress;
use crate::debuginfo::{Location, Operand};

/// The stops in one copy of a function.
#[derive(Clone, Debug)]
pub struct Site {
    /// The copy.
    pub function: CopyId,
    /// The function's path. A closure has that of the function that it is written in.
    pub family: String,
    /// Whether it is a closure or an async block.
    pub is_closure: bool,
    /// All of it.
    pub body: Region,
    /// The line on which it ends.
    pub last_line: Option<Location>,
    /// Whether its start is a stop.
    pub at_start: bool,
    /// Whether its end is a stop, by return or by unwinding.
    pub at_end: bool,
    /// The stops at the beginnings of lines.
    pub lines: Vec<(FileAddress, Location)>,
    /// The stops at calls.
    pub calls: Vec<CallStop>,
}

/// A stop at one call.
#[derive(Clone, Debug)]
pub struct CallStop {
    /// The call.
    pub region: Region,
    /// What to call the callee in a message.
    pub callee: String,
    /// Whether the callee's code stands in place of the call.
    pub is_inlined: bool,
    /// Whether the stop is after it rather than before.
    pub after: bool,
    /// For a call through [`Region::pointer`], the functions that count. `None` admits all.
    pub targets: Option<Vec<FileAddress>>,
}

/// Code that a thread enters and later leaves: a function or a call, real or inlined.
#[derive(Clone, Debug)]
pub struct Region {
    /// Whether it has a stack frame of its own.
    pub extent: Extent,
    /// The line of the function or the call.
    pub location: Option<Location>,
    /// The addresses of its instructions.
    pub ranges: Vec<Range<u64>>,
    /// A thread at one of these is about to run it.
    pub entries: Vec<FileAddress>,
    /// A thread at one of these has left it, if it was inside.
    pub exits: Vec<FileAddress>,
    /// Its own last instructions. A thread at one of these is about to leave.
    pub returns: Vec<FileAddress>,
    /// Where an unrolled loop goes round, if nothing says whether that begins the region anew.
    pub blurs: Vec<FileAddress>,
    /// Jumps to other functions. A thread that takes one leaves when that function returns.
    pub tail_calls: Vec<FileAddress>,
    /// For a call through a pointer, that pointer, at the entry.
    pub pointer: Option<Operand>,
    /// For an async body, its state byte, at the entry: 0 before the first poll, and 1 or 2 once
    /// it has finished.
    pub state: Option<Operand>,
}

/// How a region lies on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A real function. It lasts as long as its frame.
    Frame,
    /// Part of a function. Unwinding into that function's frame ends it.
    Part,
}

impl CallStop {
    /// Whether a call that goes to `target` counts.
    pub fn admits(&self, target: Option<FileAddress>) -> bool {
        self.targets.as_ref().is_none_or(|targets| target.is_some_and(|it| targets.contains(&it)))
    }
}

impl Region {
    fn new(location: Option<Location>) -> Region {
        Region {
            extent: Extent::Part,
            location,
            ranges: Vec::new(),
            entries: Vec::new(),
            exits: Vec::new(),
            returns: Vec::new(),
            blurs: Vec::new(),
            tail_calls: Vec::new(),
            pointer: None,
            state: None,
        }
    }

    /// Whether one of its instructions holds `address`.
    pub fn covers(&self, address: FileAddress) -> bool {
        self.ranges.iter().any(|range| range.contains(&address.0))
    }
}

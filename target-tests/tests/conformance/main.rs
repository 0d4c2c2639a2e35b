//! Thread Weaver's behaviour, and what it never tested.
//!
//! Orders are compared as sets, since a line table does not give Java's run counts.

mod annotated;
mod breakpoints;
mod checkpoints;
mod failures;
mod misuse;
mod monitors;
mod optimised;
mod positions;
mod scripts;
mod stepping;
mod subjects;
mod support;
mod sweeps;

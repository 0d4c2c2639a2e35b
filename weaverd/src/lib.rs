//! The controller: runs a program under ptrace and decides which of its threads runs.
#![deny(unsafe_code)]

pub mod address;
pub mod analysis;
pub mod cli;
pub mod debuginfo;
pub mod directed;
pub mod engine;
mod error;
pub mod explain;
mod files;
pub mod memory_model;
mod model;
mod process;
pub mod replay;
pub mod report;
pub mod runner;
pub mod schedule;
pub mod search;
mod semantics;
mod suspension;
#[allow(unsafe_code)]
mod sys;
pub mod tasks;
mod translate;

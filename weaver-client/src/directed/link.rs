//! The test's end of its conversation with the driver.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::protocol::directed::{Cue, Plan, Request, Response};
use crate::protocol::{Failure, Op, SearchKind, SearchRequest, SearchResult, decode, encode};
use crate::session::{self, Mode, channel};
use crate::{Options, RunResult};

/// Set inside a directed execution. The rewind that ends the execution clears it.
static DIRECTED: AtomicBool = AtomicBool::new(false);

/// Whether a driver is listening.
pub(super) fn is_directed() -> bool {
    DIRECTED.load(Relaxed)
}

/// Runs `body` once for each run of a plan.
pub(super) fn run(plan: Plan, body: impl Fn(Mode) -> Result<(), Failure>) -> RunResult {
    if is_directed() {
        return nest(plan, body).into();
    }
    let kind = SearchKind::Directed(encode(&plan));
    let request = SearchRequest { options: Options::new(), kind };
    let body = |mode| {
        if mode == Mode::Nested {
            session::cannot_run(
                "breakpoints, sweeps and scripts decide which thread runs, so they cannot be \
                 used inside a search.\nUse them in a plain `#[test]`, run without `--explore`.",
            );
        }
        DIRECTED.store(true, Relaxed);
        body(mode)
    };
    let search = || match plan {
        Plan::Sweep(_) | Plan::Scripts(_) => session::search_race(&request, body),
        Plan::Free | Plan::Ask(_) => session::search(&request, body),
    };
    session::delegate(search).unwrap_or_else(session::skipped).into()
}

/// Makes the runs one after another in the current execution, with no rewind between them.
fn nest(plan: Plan, body: impl Fn(Mode) -> Result<(), Failure>) -> SearchResult {
    if matches!(plan, Plan::Free) {
        return session::nested_result(body(Mode::Nested));
    }
    demand("a sweep", &Request::Nest(plan));
    let mut last = Ok(());
    let summary = loop {
        match demand("a sweep", &Request::NextRun { failed: last.is_err() }) {
            Response::Summary(summary) => break summary,
            _ => last = body(Mode::Nested),
        }
    };
    let mut result = session::nested_result(last);
    result.executions = summary.runs;
    result.failure = summary.fault.clone().or(result.failure);
    result.report += &summary.notes.join("\n");
    result.directed = Some(encode(&summary));
    result
}

/// Makes a request that needs no payload.
#[inline(always)]
pub(super) fn cue(cue: Cue) -> u64 {
    channel::call(Op::Direct, cue.number(), &[])
}

/// Makes a request on behalf of `what`, which the message names if no driver is listening.
pub(super) fn request(what: &str, request: &Request) -> Response {
    if !is_directed() {
        session::cannot_run(&format!(
            "{what} works only under Weaver's control.\n\
             Wrap the body of the test in `weaver::direct(|| {{ .. }})`."
        ));
    }
    let length = channel::call(Op::Direct, Cue::Message.number(), encode(request).as_bytes());
    match length {
        0 => Response::Done,
        _ => decode(&channel::fetch(length)).expect("weaverd has this client's version"),
    }
}

/// As [`request`], but panics with the reason if it is refused.
#[track_caller]
pub(super) fn demand(what: &str, wanted: &Request) -> Response {
    match request(what, wanted) {
        Response::Refused(reason) => panic!("{reason}"),
        response => response,
    }
}

/// As [`demand`], for a request that is answered by a number.
#[track_caller]
pub(super) fn number(what: &str, wanted: &Request) -> u64 {
    match demand(what, wanted) {
        Response::Number(number) => number,
        other => unreachable!("{wanted:?} was answered by {other:?}"),
    }
}

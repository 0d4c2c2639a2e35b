//! The runs of a plan.
//!
//! The stops of a line sweep are not known beforehand. Run `n` stops main at the `n`th that it
//! comes to, and the first run to find none is void and ends the sweep.

use std::rc::Rc;

use weaver::protocol::directed::{Plan, Scope, Summary, SweepPlan};

use super::FaultKind;
use super::cast::Cast;
use super::code::Code;
use super::hunt::Hunt;
use super::sites::Sites;
use crate::debuginfo::positions::Grain;
use crate::engine::{Error, Result};

/// Each run goes through all of main, so a longer sweep would seem to hang.
const MOST_RUNS: u64 = 20_000;

/// A sweep's plan, resolved.
pub(super) struct Sweep {
    pub plan: SweepPlan,
    pub listed: Vec<Rc<Sites>>,
    pub lines: Option<Rc<Sites>>,
    pub start: Option<Rc<Sites>>,
}

impl Sweep {
    fn new(plan: SweepPlan, code: &mut Code) -> Result<Sweep> {
        let mut resolve = |position| code.resolve(std::slice::from_ref(position));
        let listed = plan.positions.iter().map(&mut resolve).collect::<Result<Vec<_>>>()?;
        let start = plan.start.as_ref().map(|start| resolve(&start.position)).transpose()?;
        let scope = plan.scope.as_ref().filter(|_| listed.is_empty() && plan.supplied == 0);
        let lines = scope.map(|scope| lines(scope, &plan, code)).transpose()?;
        Ok(Sweep { plan, listed, lines, start })
    }
}

fn lines(scope: &Scope, plan: &SweepPlan, code: &mut Code) -> Result<Rc<Sites>> {
    let catalog = code.catalog();
    let grain = if plan.split_lines { Grain::Calls } else { Grain::Lines };
    let (names, sites) = match scope {
        Scope::Functions(names) => {
            let sites = names.iter().map(|name| catalog.sweep_function(name, grain));
            (names, sites.collect::<Result<Vec<_>, _>>().map(|sites| sites.concat()))
        }
        Scope::FirstCall(names) | Scope::Types(names) => {
            (names, catalog.sweep_types(names, &plan.except, grain))
        }
    };
    let sites = sites.map_err(|error| Error::Directed(format!("cannot sweep: {error}")))?;
    let names: Vec<String> = names.iter().map(|name| format!("`{name}`")).collect();
    Ok(code.adopt(format!("a line of {}", names.join(" or ")), sites))
}

/// The runs of one plan.
pub(super) struct Series {
    /// The roles' names. A test that steers itself has none.
    names: Vec<String>,
    sweep: Option<Rc<Sweep>>,
    is_over: bool,
    has_failed: bool,
    /// The kind of the failure, if that is no panic.
    pub fault: Option<FaultKind>,
    summary: Summary,
    /// Whether each run starts from the same state.
    is_rewound: bool,
    /// The last run's hunt, from which the next one's may go on.
    previous: Option<Hunt>,
}

impl Series {
    pub fn new(plan: Plan, code: &mut Code, is_rewound: bool) -> Result<Series> {
        let (names, sweep) = match plan {
            Plan::Free | Plan::Ask(_) => (Vec::new(), None),
            Plan::Scripts(names) => {
                (names.iter().map(|name| format!("script {name:?}")).collect(), None)
            }
            Plan::Sweep(plan) => {
                (vec!["main".into(), "the secondary".into()], Some(Sweep::new(plan, code)?.into()))
            }
        };
        let summary = Summary::default();
        Ok(Series {
            names,
            sweep,
            is_over: false,
            has_failed: false,
            fault: None,
            summary,
            is_rewound,
            previous: None,
        })
    }

    /// Whether it is a sweep that has passed at every one of its stops.
    pub fn is_exhausted(&self) -> bool {
        self.sweep.is_some() && self.is_over && !self.has_failed
    }

    pub fn has_next(&self) -> bool {
        !self.is_over
    }

    /// The roles of the next run, if the plan has any.
    pub fn next_cast(&mut self, code: &Code) -> Option<Cast> {
        let fresh =
            || Some(Hunt::new(self.sweep.clone()?, self.summary.runs, self.is_rewound, code));
        let hunt = self.previous.take().and_then(|hunt| hunt.next(code)).or_else(fresh);
        (!self.names.is_empty()).then(|| Cast::new(&self.names, hunt))
    }

    /// Takes in a run that is over, and says whether it counts.
    pub fn record(&mut self, cast: Option<Cast>, failed: bool) -> Result<bool> {
        if cast.as_ref().and_then(|cast| cast.hunt.as_ref()).is_some_and(Hunt::is_skipping) {
            // Main did not repeat its steps, so this run is made again the slow way.
            return Ok(false);
        }
        if cast.as_ref().is_some_and(|cast| cast.is_void) {
            self.is_over = true;
            return Ok(false);
        }
        self.summary.runs += 1;
        if let Some(cast) = cast {
            self.fault = cast.fault.filter(|_| failed).map(|fault| fault.kind);
            self.summary.stops.extend(cast.stops);
            self.previous = cast.hunt;
        }
        let has_more = self.sweep.as_ref().is_some_and(|sweep| {
            sweep.lines.is_some()
                || self.summary.runs < (sweep.listed.len() + sweep.plan.supplied) as u64
        });
        (self.has_failed, self.is_over) = (failed, failed || !has_more);
        if !self.is_over && self.summary.runs == MOST_RUNS {
            return Err(Error::Directed(format!(
                "the sweep has more than {MOST_RUNS} stops. Give main less to do, or sweep fewer \
                 functions; if main loops until the secondary acts, list its stops"
            )));
        }
        Ok(true)
    }

    pub fn summary(self) -> Summary {
        let mut summary = self.summary;
        let Summary { runs, stops, .. } = &summary;
        summary.notes = match (&self.sweep, stops.last().filter(|_| stops.len() as u64 == *runs)) {
            _ if !self.has_failed => Vec::new(),
            (None, _) => {
                stops.iter().map(|it| format!("The {} gave way at {it}.", it.thread)).collect()
            }
            (_, Some(stop)) => {
                vec![format!("In run {runs} of the sweep, main (thread 1) was stopped at {stop}.")]
            }
            (_, None) => {
                vec![format!("In run {runs} of the sweep, main (thread 1) was not stopped.")]
            }
        };
        summary.fault = self.fault.map(|fault| fault.name().into());
        summary
    }
}

//! Looks for one run's stop as a sweep's main thread runs.
//!
//! Stopping at each probe on the way would make a long sweep quadratic. Runs are rewound, so one
//! can instead count steps to where the last one stopped, and take up that run's hunt from there.

use std::rc::Rc;
use std::time::Duration;

use weaver::Place;
use weaver::protocol::directed::Scope;

use super::breakpoint::shortfall;
use super::code::Code;
use super::first_call::FirstCall;
use super::repeats::Repeats;
use super::series::Sweep;
use super::watch::{Probed, Watch};
use crate::engine::{Machine, Result, Until};
use crate::schedule::ThreadId;

/// The engine stops keeping steps some way past this.
const MOST_SKIPPED_STEPS: usize = 1_000_000;

/// A stop, by how many steps of the execution came before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Landmark {
    steps: usize,
    probe: u64,
}

/// Looks for one run's stop as main runs.
#[derive(Clone)]
pub(super) struct Hunt {
    sweep: Rc<Sweep>,
    run: u64,
    /// What is a stop. A stop that the run supplies is a breakpoint instead.
    stops: Option<Watch>,
    /// The position to start at and its hits so far, until it has been reached.
    start: Option<(Watch, u64)>,
    first_call: Option<FirstCall>,
    pub repeats: Repeats,
    to_pass: u64,
    is_rewound: bool,
    /// How many probes there were when the run began. Each is a step.
    probes: usize,
    /// The last run's stop, until main has got there.
    skip_to: Option<Landmark>,
    found: Option<Landmark>,
}

impl Hunt {
    pub fn new(sweep: Rc<Sweep>, run: u64, is_rewound: bool, code: &Code) -> Hunt {
        let stops =
            sweep.lines.as_ref().or(sweep.listed.get(run as usize)).cloned().map(Watch::new);
        let start =
            sweep.start.clone().filter(|_| sweep.lines.is_some()).map(|it| (Watch::new(it), 0));
        let is_first_call =
            sweep.lines.is_some() && matches!(sweep.plan.scope, Some(Scope::FirstCall(_)));
        let to_pass = if sweep.lines.is_some() { run } else { 0 };
        let first_call = is_first_call.then(FirstCall::default);
        let (probes, skip_to, found) = (code.probes().len(), None, None);
        Hunt {
            sweep,
            run,
            stops,
            start,
            first_call,
            repeats: Repeats::default(),
            to_pass,
            is_rewound,
            probes,
            skip_to,
            found,
        }
    }

    /// The next run's hunt, if that can go on from this one's stop.
    pub fn next(self, code: &Code) -> Option<Hunt> {
        let repeats =
            self.is_rewound && self.sweep.lines.is_some() && self.probes == code.probes().len();
        let landmark = self.found.filter(|found| repeats && found.steps < MOST_SKIPPED_STEPS)?;
        Some(Hunt { run: self.run + 1, skip_to: Some(landmark), found: None, ..self })
    }

    /// Keeps the next run from skipping, since something else may need the probes on the way.
    pub fn forget_landmark(&mut self) {
        self.found = None;
    }

    /// Whether main has yet to come to the last run's stop.
    pub fn is_skipping(&self) -> bool {
        self.skip_to.is_some()
    }

    /// Whether main has gone past the last run's stop without coming to it.
    pub fn has_strayed(&self, machine: &Machine) -> bool {
        self.skip_to.is_some_and(|landmark| machine.steps().len() > landmark.steps)
    }

    /// How far main may run before the hunt must look again.
    pub fn until(&self, machine: &Machine) -> Until {
        let left = self.skip_to.map_or(0, |it| it.steps.saturating_sub(machine.steps().len()));
        if left > 0 { Until::Steps(left as u64) } else { Until::Probe }
    }

    pub fn forbids_blocking(&self) -> bool {
        self.sweep.plan.must_not_block
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.sweep.plan.timeout.map(Duration::from_nanos)
    }

    /// Whether a void run can simply be dropped, with no tear-down.
    pub fn is_rewound(&self) -> bool {
        self.is_rewound
    }

    /// Which of the stops that the run supplies is its own.
    pub fn supplied_index(&self) -> Option<usize> {
        (self.run as usize).checked_sub(self.sweep.listed.len())
    }

    /// Whether a run that finds no stop merely shows that the sweep is over.
    pub fn may_find_nothing(&self) -> bool {
        self.sweep.lines.is_some() && self.run > 0
    }

    /// What main did not come to, unless that is a breakpoint.
    pub fn missed(&self) -> Option<String> {
        let (watch, short) = match self.start.as_ref().zip(self.sweep.plan.start.as_ref()) {
            Some(((watch, hits), start)) => (watch, shortfall(*hits, start.hit)),
            None => (self.stops.as_ref()?, String::new()),
        };
        Some(format!("{}{short}{}", watch.sites.name, watch.sites.caveat()))
    }

    /// Fails if main is where the position that it must come to may or may not be.
    pub fn check(&self, at: &Probed) -> Result<()> {
        let listed = self.stops.as_ref().filter(|_| self.sweep.lines.is_none());
        self.start.as_ref().map(|(watch, _)| watch).or(listed).map_or(Ok(()), |it| it.check(at))
    }

    /// Whether main, which is at a probe, has come there before in just the same state.
    pub fn is_repeat(&mut self, machine: &mut Machine, main: ThreadId) -> bool {
        self.sweep.lines.is_some() && !self.is_skipping() && self.repeats.observe(machine, main)
    }

    /// Follows main past a probe, and returns the place if this is the run's stop.
    pub fn observe(&mut self, at: &Probed, code: &mut Code, is_repeat: bool) -> Option<Place> {
        let here = Landmark { steps: at.machine.steps().len(), probe: at.registers.rip };
        if self.is_skipping() {
            self.skip_to.take_if(|landmark| *landmark == here);
            return None;
        }
        let stops = self.stops.as_mut()?;
        let events = stops.observe(at, code);
        let mut stop = None;
        for event in events {
            let site = stops.site(&event);
            let is_in_scope =
                self.first_call.as_mut().is_none_or(|it| it.follow(site, event.point));
            stop = stop.or(Some(event).filter(|it| is_in_scope && !is_repeat && stops.is_stop(it)));
        }
        let place = match &mut self.start {
            Some((watch, hits)) => {
                let hit = watch.observe(at, code).into_iter().find(|event| watch.is_stop(event))?;
                *hits += 1;
                let place = watch.place(&hit);
                self.start.take_if(|(_, hits)| {
                    Some(*hits) == self.sweep.plan.start.as_ref().map(|it| it.hit)
                })?;
                Some(place)
            }
            None => {
                let stop = stop?;
                self.stops.as_ref().filter(|_| self.to_pass == 0).map(|watch| watch.place(&stop))
            }
        };
        let is_due = self.to_pass == 0;
        self.to_pass = self.to_pass.saturating_sub(1);
        self.found = is_due.then_some(here);
        place.filter(|_| is_due)
    }
}

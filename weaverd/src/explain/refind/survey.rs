//! Takes one segment of a plan a step at a time, noting each step's functions and object.

use std::rc::Rc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::debuginfo::{Activation, short_name};
use crate::engine::{Answer, Driver, Machine, Result, Subject};
use crate::explain::inspect::at_most;
use crate::explain::planned::{Planned, Run};
use crate::replay::Landmark;
use crate::schedule::{Schedule, StepKind, ThreadId};

/// How many of the program's own functions are noted, from the innermost.
pub const FUNCTIONS: usize = 10;

/// One step of the segment.
pub struct Sighting {
    /// How many steps of the segment come before it.
    pub offset: u64,
    pub kind: String,
    /// The library function that the program called, if any, and then the program's own.
    pub functions: Vec<Rc<str>>,
    pub object: Option<String>,
}

/// Which steps to note.
#[derive(Clone, Copy)]
pub enum Sought<'a> {
    /// The one at this offset.
    At(u64),
    /// Those that may be this landmark.
    Like(&'a Landmark),
}

/// A step's kind as a landmark has it.
fn kind_name(kind: StepKind) -> String {
    format!("{kind:?}").to_lowercase()
}

/// A function's short name, and whether it is the runtime's.
type Call = (Rc<str>, bool);

struct Survey<'a> {
    planned: Planned<'a>,
    segment: usize,
    sought: Sought<'a>,
    /// The step count at which the segment began.
    start: Option<usize>,
    /// The step that is being taken: its index, its thread, and its functions.
    pending: Option<(usize, ThreadId, Vec<Rc<str>>)>,
    sightings: Vec<Sighting>,
    /// The instructions whose steps have another kind than the landmark's.
    unlike: rustc_hash::FxHashSet<u64>,
    /// The calls at each site.
    frames: FxHashMap<(Option<u64>, u64), Vec<Call>>,
    objects: FxHashMap<u64, Option<String>>,
}

impl Survey<'_> {
    fn functions(&mut self, machine: &Machine, thread: ThreadId) -> Vec<Rc<str>> {
        let (target, mut functions, mut callee) = (machine.target_of(thread), Vec::new(), None);
        for site in target.unwind(&machine.registers(thread)).map(|call| call.site()) {
            let frames =
                self.frames.entry((machine.module_key(thread, site), site)).or_insert_with(|| {
                    let frames = target.frames(site).into_iter();
                    let named =
                        frames.filter_map(|it| Some((short_name(it.function.as_ref()?), it)));
                    named.map(|(name, frame)| (name.into(), frame.is_runtime())).collect()
                });
            for (name, is_runtime) in frames.iter() {
                if !is_runtime {
                    functions.push(name.clone());
                } else if functions.is_empty() {
                    callee = Some(name.clone());
                }
            }
            if functions.len() >= FUNCTIONS {
                break;
            }
        }
        callee.into_iter().chain(functions.into_iter().take(FUNCTIONS)).collect()
    }

    /// Notes the pending step, once it has been taken.
    fn note(&mut self, machine: &Machine) -> Option<()> {
        let step = *machine.steps().get(self.pending.as_ref()?.0)?;
        let ((index, thread, functions), kind) = (self.pending.take()?, kind_name(step.kind));
        if let Sought::Like(landmark) = self.sought {
            // A system call and the return from it share an instruction, so only accesses count.
            let is_access =
                matches!(step.kind, StepKind::Read | StepKind::Write | StepKind::Atomic);
            if kind != landmark.step {
                self.unlike.extend(is_access.then_some(step.pc));
                return None;
            }
            functions.iter().find(|name| landmark.functions.iter().any(|it| **it == ***name))?;
        }
        let object = self.objects.entry(step.address).or_insert_with(|| {
            let target = machine.target_of(thread);
            let stack: Vec<Activation> = target.unwind(&machine.registers(thread)).collect();
            let is_wanted = step.address != 0 && matches!(self.sought, Sought::Like(_));
            is_wanted
                .then(|| target.name(machine.address_in(thread, step.address)?, &stack))?
                .map(|named| named.name)
        });
        let (offset, object) = ((index - self.start?) as u64, object.clone());
        self.sightings.push(Sighting { offset, kind, functions, object });
        Some(())
    }
}

impl Driver for Survey<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        self.note(machine);
        let answer = self.planned.choose(machine)?;
        self.pending = None;
        let (Answer::Run(grant), true) = (&answer, self.planned.current() == self.segment) else {
            return Ok(answer);
        };
        let now = machine.view().steps as usize;
        let offset = (now - *self.start.get_or_insert(now)) as u64;
        let (is_sought, stride) = match self.sought {
            Sought::At(sought) if offset > sought => return Ok(answer),
            Sought::At(sought) => (offset == sought, (sought - offset).max(1)),
            Sought::Like(_) => (!self.unlike.contains(&machine.registers(grant.thread).rip), 1),
        };
        if is_sought {
            self.pending = Some((now, grant.thread, self.functions(machine, grant.thread)));
        }
        Ok(Answer::Run(at_most(*grant, stride)))
    }
}

/// Runs `plan`, and adds to `sightings` the sought steps of one of its segments.
pub fn survey(
    subject: &mut Subject,
    plan: &Schedule,
    (segment, sought): (usize, Sought),
    deadline: Instant,
    sightings: &mut Vec<Sighting>,
) -> Result<Run> {
    let mut survey = Survey {
        planned: Planned::new(&plan.segments, Some(deadline)),
        segment,
        sought,
        start: None,
        pending: None,
        sightings: Vec::new(),
        unlike: Default::default(),
        frames: FxHashMap::default(),
        objects: FxHashMap::default(),
    };
    subject.adopt(plan);
    let execution = subject.execute(&mut survey)?;
    sightings.append(&mut survey.sightings);
    Ok(survey.planned.finish(execution))
}

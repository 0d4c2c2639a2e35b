//! Follows a schedule while gdb stops and steps it.
//!
//! Breakpoints and single steps are probes. Those are steps too, so they are left out of the
//! counts that the schedule is followed by.

use std::ffi::OsString;
use std::io;
use std::process::Child;

use crossbeam_channel::{Receiver, Sender};
use gdbstub::common::Signal;

use super::start_gdb;
use super::stub::{Request, Resumption, Stop, serve, tid};
use super::successors::successors;
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Status};
use crate::explain::inspect::at_most;
use crate::explain::thinning::STRIDE;
use crate::explain::verdict::signal_name;
use crate::schedule::{Follow, Scheduler, StepKind, ThreadId, View};

/// One replay under gdb.
pub struct Session<'a> {
    gdb_args: &'a [OsString],
    follow: Follow,
    /// The step before which gdb is started, until it has been.
    switch: Option<usize>,
    /// The step at which the fatal panic begins, until it has been reported.
    panic: Option<usize>,
    /// Steps so far, without probes.
    taken: usize,
    gdb: Option<io::Result<Child>>,
    /// `None` before gdb connects and after it leaves.
    requests: Option<Receiver<Request>>,
    /// Where gdb waits to hear of the next stop.
    waiting: Option<Sender<Stop>>,
    resumption: Resumption,
    /// Where the stepping thread may be after its instruction.
    successors: Vec<u64>,
    probes: Vec<u64>,
}

fn signalled(thread: ThreadId, signal: Signal) -> Stop {
    Stop::SignalWithThread { tid: tid(thread), signal }
}

impl<'a> Session<'a> {
    pub fn new(
        recorded: &Execution,
        switch: usize,
        panic: Option<usize>,
        gdb_args: &'a [OsString],
    ) -> Self {
        Session {
            gdb_args,
            follow: Follow::new(recorded.schedule.segments.clone()),
            switch: Some(switch),
            panic,
            taken: 0,
            gdb: None,
            requests: None,
            waiting: None,
            resumption: Resumption::default(),
            successors: Vec::new(),
            probes: Vec::new(),
        }
    }

    fn connect(&mut self, machine: &Machine, thread: ThreadId) {
        eprintln!(
            "weaverd: stopped at the switch. `continue`, `next` and breakpoints follow the schedule."
        );
        self.gdb = Some(start_gdb(machine, thread, self.gdb_args).map(|(gdb, connection)| {
            let (sender, receiver) = crossbeam_channel::unbounded();
            std::thread::spawn(move || serve(connection, sender, thread));
            self.requests = Some(receiver);
            gdb
        }));
        self.answer(machine);
    }

    /// Tells gdb of a stop, and answers it until it resumes.
    fn stop(&mut self, machine: &Machine, stop: Stop) {
        // gdb aborts if it hears of another thread while it steps one over a breakpoint.
        let stop = match (stop, self.resumption.stepping.filter(|_| self.resumption.locked)) {
            (Stop::SignalWithThread { signal, .. }, Some(thread)) => signalled(thread, signal),
            _ => stop,
        };
        if self.waiting.take().is_some_and(|waiting| waiting.send(stop).is_ok()) {
            self.answer(machine);
        }
    }

    fn answer(&mut self, machine: &Machine) {
        self.resumption = loop {
            match self.requests.as_ref().and_then(|requests| requests.recv().ok()) {
                Some(Request::Look(look)) => look(machine),
                Some(Request::Resume(resumption, waiting)) => {
                    self.waiting = Some(waiting);
                    break resumption;
                }
                None => break Resumption::default(),
            }
        };
        let registers = self.resumption.stepping.map(|thread| machine.registers(thread));
        let next = registers.map(|registers| successors(machine.target(), &registers));
        self.successors = next.unwrap_or_default();
    }

    /// The stop that gdb should hear of, if the running thread has reached a probe.
    fn probe_stop(&self, machine: &Machine) -> Option<Stop> {
        let thread = machine.running();
        let (address, stepping) = (machine.at_probe(thread)?, self.resumption.stepping);
        if stepping == Some(thread) && self.successors.contains(&address) {
            return Some(signalled(thread, Signal::SIGTRAP));
        }
        let is_expected = !self.resumption.locked || stepping.is_none_or(|other| other == thread);
        (is_expected && self.resumption.breakpoints.contains(&address))
            .then(|| Stop::SwBreak(tid(thread)))
    }

    /// Shows gdb the failure, then the end of the program, and waits for it to exit.
    pub fn finish(mut self, machine: &Machine, outcome: Option<&Outcome>) -> io::Result<()> {
        let is_live = |thread: &ThreadId| machine.status(*thread) != Status::Exited;
        let stuck = || [machine.running()].into_iter().chain(machine.threads()).find(is_live);
        let failure = match outcome {
            Some(&Outcome::Signal { signal, thread }) => {
                Some((thread, gdb_signal(signal), signal_name(signal)))
            }
            Some(&Outcome::UseAfterFree { thread, .. }) => {
                Some((thread, Signal::SIGSEGV, "use after free".into()))
            }
            Some(&Outcome::DoubleFree { thread, .. }) => {
                Some((thread, Signal::SIGABRT, "double free".into()))
            }
            Some(Outcome::Deadlock) => {
                stuck().map(|thread| (thread, Signal::SIGTRAP, "deadlock".into()))
            }
            Some(Outcome::Livelock) => {
                stuck().map(|thread| (thread, Signal::SIGTRAP, "livelock".into()))
            }
            _ => None,
        };
        let mut end = match outcome {
            Some(Outcome::Pass) => Stop::Exited(0),
            Some(&Outcome::Exit(status)) => Stop::Exited(status as u8),
            Some(Outcome::Failed(_)) => Stop::Exited(1),
            _ => Stop::Terminated(Signal::SIGKILL),
        };
        if let Some((thread, signal, what)) = failure.filter(|_| self.waiting.is_some()) {
            eprintln!("weaverd: stopped at the failure: {what}.");
            self.stop(machine, signalled(thread, signal));
            if signal != Signal::SIGTRAP {
                end = Stop::Terminated(signal);
            }
        }
        self.stop(machine, end);
        self.requests = None;
        match self.gdb {
            Some(gdb) => gdb?.wait().map(drop),
            None => Ok(()),
        }
    }
}

/// gdb numbers some signals in its own way.
fn gdb_signal(signal: i32) -> Signal {
    match signal {
        libc::SIGBUS => Signal::SIGBUS,
        libc::SIGUSR1 => Signal::SIGUSR1,
        libc::SIGUSR2 => Signal::SIGUSR2,
        ..=libc::SIGTERM => Signal(signal as u8),
        _ => Signal::UNKNOWN,
    }
}

impl Driver for Session<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let fresh = machine.take_steps();
        let taken = fresh.iter().filter(|step| step.kind != StepKind::Probe).count();
        self.taken += taken;
        if let Some(stop) = self.probe_stop(machine).filter(|_| !fresh.is_empty()) {
            self.stop(machine, stop);
        }

        let grant = self.follow.choose(&View { taken: taken as u64, ..machine.view() });
        let running = machine.running();
        let next = grant.map_or(running, |grant| grant.thread);
        if self.switch.take_if(|switch| *switch <= self.taken).is_some() {
            self.connect(
                machine,
                if machine.status(running) == Status::Runnable { running } else { next },
            );
        }
        let is_probe_next = machine.at_probe(next).is_some();
        if self.panic.take_if(|at| *at <= self.taken && !is_probe_next).is_some()
            && self.waiting.is_some()
        {
            eprintln!("weaverd: stopped at the failure: panic.");
            self.stop(machine, signalled(next, Signal::SIGABRT));
        }

        let probes: Vec<u64> =
            self.resumption.breakpoints.iter().chain(&self.successors).copied().collect();
        if probes != self.probes {
            // A thread that is stopped before a probe must still have that step to take.
            let occupied = machine.threads().filter_map(|thread| machine.at_probe(thread));
            machine.set_probes(&occupied.chain(probes.iter().copied()).collect::<Vec<_>>());
            self.probes = probes;
        }
        let next_stop =
            self.switch.or(self.panic).map_or(usize::MAX, |at| at.saturating_sub(self.taken));
        // Any step may be the last before a probe.
        let stride = if self.probes.is_empty() { next_stop.clamp(1, STRIDE as usize) } else { 1 };
        Ok(grant.map_or(Answer::Default, |grant| Answer::Run(at_most(grant, stride as u64))))
    }
}

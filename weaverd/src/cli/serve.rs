//! Traces a copy of one test for the untraced test that started this process.
//!
//! For each line on standard input, the copy runs to its next answer, which goes to standard
//! output. The end of the input means that the test is over or dead.

use std::ffi::OsString;
use std::{io, thread};

use crossbeam_channel::Receiver;
use weaver::protocol::{Reply, SERVING_VARIABLE, decode, encode};

use super::run::{Next, Run};
use super::{Error, Exit, Invocation, Job, Result, SearchFlags, interrupts, say, suite, warn};
use crate::report::{self, Style};

pub(super) fn serve(test: Option<String>, flags: SearchFlags, command: Vec<OsString>) -> Exit {
    interrupts::watch();
    let (sender, requests) = crossbeam_channel::unbounded();
    thread::spawn(move || {
        let _ = io::stdin().lines().map_while(io::Result::ok).try_for_each(|_| sender.send(()));
        drop(sender);
        interrupts::wind_up();
    });
    match answer(&requests, test, flags, command) {
        Ok(()) => Exit::Clean,
        Err(error) => {
            reply(&Reply::Error(error.to_string()));
            Exit::Trouble
        }
    }
}

fn answer(
    requests: &Receiver<()>,
    test: Option<String>,
    flags: SearchFlags,
    command: Vec<OsString>,
) -> Result<()> {
    let binary = Invocation::resolve(command)?;
    let mut copy = binary.clone();
    copy.env.push((SERVING_VARIABLE.into(), "1".into()));
    let job = match test {
        Some(name) => Job::test(&copy, name, false, flags),
        None => Job::program(copy, false, flags),
    };
    let job = Job { served: true, ..job };
    if job.whole_program {
        return Err(Error::WholeTestToken);
    }
    let mut run = Run::start(&job)?;
    for () in requests {
        match run.advance()? {
            Next::Told(answer) => reply(&Reply::Answer(decode(&answer)?)),
            Next::Ended => {
                return Err(Error::CopyEnded(report::terminal(&run.into_record(), Style::Plain)));
            }
        }
    }
    // The harness hides nothing that goes to this process's standard error.
    let strays = job.libtest.then(|| suite::stray_schedules(&binary, &job.flags));
    for note in run.unused().into_iter().chain(strays.into_iter().flatten()) {
        warn(&format!("{}: {note}", job.name));
    }
    Ok(())
}

fn reply(reply: &Reply) {
    say(&(encode(reply) + "\n"));
}

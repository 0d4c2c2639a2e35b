//! `weaverd replay --gdb`: a real gdb on a failing schedule.
//!
//! gdb never traces the subject. It talks the remote protocol to weaverd, which goes on following
//! the schedule whatever gdb asks for.

mod session;
mod stub;
mod successors;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use session::Session;

use super::{Options, Replayed, explain, replay};
use crate::engine::{self, Machine, Subject};
use crate::replay::Token;
use crate::report::printable;
use crate::schedule::ThreadId;

static IS_DEBUGGING: AtomicBool = AtomicBool::new(false);

/// Whether gdb has the terminal, so that Ctrl-C is meant for it.
pub fn is_debugging() -> bool {
    IS_DEBUGGING.load(Ordering::Relaxed)
}

/// Why a debugging session could not be held.
#[derive(Debug, thiserror::Error)]
pub enum DebugError {
    /// The replay failed.
    #[error(transparent)]
    Engine(#[from] engine::Error),
    /// gdb could not be started, or ended before it connected.
    #[error("cannot run gdb: {0}; install gdb, or name another in the WEAVER_GDB variable")]
    Gdb(#[from] io::Error),
}

/// Replays a token under gdb, stopped at the decisive switch. Returns when gdb exits.
pub fn debug(
    subject: &mut Subject,
    token: &Token,
    gdb_args: &[OsString],
) -> Result<Replayed, DebugError> {
    let replayed = replay(subject, token)?;
    let options = Options { search: token.search, shrink: false };
    let (mut switch, mut panic, mut words) = (None, None, replayed.notes());
    if replayed.execution.outcome.is_failure() {
        let explained = explain(subject, &replayed.execution, &options)?;
        (switch, panic) = (explained.switch, explained.panic);
        words.extend(explained.finding.cause);
    }
    for line in words {
        eprintln!("weaverd: {}", printable(&line));
    }

    let mut session = Session::new(&replayed.execution, switch.unwrap_or(0), panic, gdb_args);
    subject.adopt(&replayed.execution.schedule);
    subject.set_time_limit(Duration::MAX);
    IS_DEBUGGING.store(true, Ordering::Relaxed);
    let ended = subject.execute(&mut session);
    let outcome = ended.as_ref().ok().map(|execution| &execution.outcome);
    let finished = session.finish(subject.machine(), outcome);
    IS_DEBUGGING.store(false, Ordering::Relaxed);
    finished?;
    ended?;
    Ok(replayed)
}

/// Starts gdb with the thread's innermost frame of the program's own selected, and connects to it.
fn start_gdb(
    machine: &Machine,
    thread: ThreadId,
    arguments: &[OsString],
) -> io::Result<(Child, UnixStream)> {
    // Only this user can enter the folder, so nobody else can connect.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let socket = folder.path().join("gdb");
    let listener = UnixListener::bind(&socket)?;
    listener.set_nonblocking(true)?;

    let target = machine.target_of(thread);
    let is_own = |site| target.frames(site).iter().any(|frame| !frame.is_runtime());
    let own_frame = target.unwind(&machine.registers(thread)).find(|call| is_own(call.site()));
    let own_frame = own_frame.and_then(|call| call.cfa);
    let mut commands =
        vec!["set sysroot /".to_owned(), format!("target remote {}", socket.display())];
    commands.extend(own_frame.map(|address| format!("frame address {address:#x}")));

    let mut gdb = Command::new(std::env::var_os("WEAVER_GDB").unwrap_or_else(|| "gdb".into()));
    gdb.arg("-q").args(commands.iter().flat_map(|command| ["-ex", command])).args(arguments);
    let mut gdb =
        gdb.args(machine.modules_of(thread).first().map(|program| &program.path)).spawn()?;
    loop {
        match listener.accept() {
            Ok((connection, _)) => return Ok((gdb, connection)),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if gdb.try_wait()?.is_some() => {
                return Err(io::Error::other("it ended before it connected"));
            }
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

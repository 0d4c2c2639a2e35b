//! The untraced test's end of `weaverd serve`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, thread};

use super::{cannot_run, discover};
use crate::protocol::{Answer, CHANNEL_VARIABLE, Reply, VERSION, WireError, decode};

thread_local! {
    /// The harness gives each test a thread, so this lives as long as the test.
    static SERVER: RefCell<Option<Server>> = const { RefCell::new(None) };
}

/// Lets the traced copy of the calling test run to the end of its next delegated work.
pub(super) fn next_answer() -> Answer {
    let answer = SERVER.with_borrow_mut(|server| match server {
        Some(server) => server.next_answer(),
        None => server.insert(Server::start()?).next_answer(),
    });
    answer.unwrap_or_else(|reason| cannot_run(&reason))
}

/// A running `weaverd serve`. It exits when its standard input closes.
struct Server {
    path: PathBuf,
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Server {
    fn start() -> Result<Server, String> {
        if env::var_os(CHANNEL_VARIABLE).is_some() {
            return Err("this process is a child of a traced one, and cannot be traced twice.\n\
                        Run this test directly."
                .into());
        }
        let binary = env::current_exe()
            .map_err(|error| format!("the path of the test binary is unknown: {error}"))?;
        let path = discover::find(&binary)?;
        let mut command = Command::new(&path);
        command.arg("serve");
        match thread::current().name() {
            // An example or a doctest: the copy is the same program with the same arguments.
            Some("main") => command.arg("--").arg(binary).args(env::args_os().skip(1)),
            Some(test) => command.arg(format!("--test={test}")).arg("--").arg(binary),
            None => {
                return Err("Weaver was called on an unnamed thread, so the test is unknown.\n\
                            Call it on the test's own thread."
                    .into());
            }
        };
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|error| {
                reinstall(format!("{} could not be started: {error}", path.display()))
            })?;
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Server { path, child, replies })
    }

    fn next_answer(&mut self) -> Result<Answer, String> {
        let path = self.path.display();
        // If weaverd has gone, what it wrote says more than the broken pipe does.
        let _ = self.child.stdin.as_ref().expect("it is piped").write_all(b"\n");
        let mut line = Vec::new();
        if !matches!(self.replies.read_until(b'\n', &mut line), Ok(1..)) {
            let status = self.child.wait().map_or_else(|e| e.to_string(), |s| s.to_string());
            return Err(reinstall(format!("{path} ended without an answer ({status})")));
        }
        match decode(line.trim_ascii_end()) {
            Ok(Reply::Answer(answer)) => Ok(answer),
            Ok(Reply::Error(reason)) => Err(reason),
            Err(WireError::Version(other)) => Err(reinstall(format!(
                "{path} is version {other}, but this test uses weaver-client {VERSION}"
            ))),
            Err(error) => Err(reinstall(format!("the answer of {path} cannot be read: {error}"))),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes the child's standard input first.
        let _ = self.child.wait();
    }
}

fn reinstall(cause: String) -> String {
    format!("{cause}.\nInstall the matching weaverd with: {}", discover::install_command())
}

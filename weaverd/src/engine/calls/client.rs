//! Requests from `weaver-client`, which arrive as writes to its channel.

use weaver::protocol::{CHANNEL_FD, Op};

use super::{Call, Done};
use crate::engine::machine::Phase;
use crate::engine::run::Halt;
use crate::engine::{Error, Machine, Outcome, Result, Wait};
use crate::schedule::ThreadId;
use crate::sys::abi::CHANNEL;

const _: () = assert!(CHANNEL == CHANNEL_FD as u64);

impl Machine {
    pub(super) fn is_for_client(&self, call: Call) -> bool {
        let [descriptor, _, len, ..] = call.arguments;
        let is_request =
            call.number == libc::SYS_write && len == size_of::<weaver::protocol::Call>() as u64;
        (is_request || call.number == libc::SYS_fcntl)
            && descriptor == CHANNEL
            && self.state.world.descriptors.kind(CHANNEL).is_none()
    }

    pub(super) fn client_call(&mut self, call: Call) -> Result<Done> {
        if call.number == libc::SYS_fcntl {
            return Ok(Done::Returns(0));
        }
        let [op, value, data, len] = self.process.shared.control().request;
        let op = Op::from_number(op)
            .ok_or_else(|| Error::Protocol(format!("there is no request {op}")))?;
        let (thread, phase) = (call.thread, self.state.phase);
        let payload =
            if op == Op::Fetch { Vec::new() } else { self.process.read_bytes(data, len)? };
        Ok(match op {
            Op::Tell if phase != Phase::Outside => Done::Returns(0),
            Op::Tell => {
                self.context_mut(thread).registers.rax = 0;
                Done::Halts(Halt::Told(payload))
            }
            Op::Search if phase != Phase::Outside => Done::Returns(Op::NESTED as i64),
            Op::Search => Done::Deferred(Halt::Search(value, payload)),
            Op::Fetch => {
                let reply = self.state.world.thread(thread).reply.clone();
                self.process.write(data, &reply[..reply.len().min(len as usize)])?;
                Done::Returns(0)
            }
            Op::Observe => {
                self.state.observations.push(payload);
                Done::Returns(0)
            }
            _ if phase == Phase::Outside => {
                return Err(Error::Protocol(format!("{op:?} came outside a search")));
            }
            Op::Finish if value == 0 => Done::Halts(Halt::Ended(Outcome::Pass)),
            Op::Finish => Done::Halts(Halt::Ended(Outcome::Failed(payload))),
            Op::Direct if phase != Phase::Searching => Done::Deferred(Halt::Start),
            Op::Direct => {
                self.state.world.block(thread, Wait::Driver, None);
                Done::Halts(Halt::Request(value, payload))
            }
            Op::Gate => self.gather(thread, Wait::Gate),
            Op::Race => self.gather(thread, Wait::Gathering(value)),
            Op::Done => self.finish_part(thread, value == 0),
        })
    }

    /// Blocks a thread at the gate, and opens the gate if it was the last to come.
    fn gather(&mut self, thread: ThreadId, wait: Wait) -> Done {
        self.context_mut(thread).registers.rax = 0;
        self.state.world.block(thread, wait, None);
        let gated = self.state.world.those_waiting(|wait| *wait == Wait::Gate);
        let count = gated.len() as u64;
        let Some(&starter) =
            self.state.world.those_waiting(|wait| *wait == Wait::Gathering(count)).first()
        else {
            return Done::Suspended;
        };
        if count == 0 {
            self.wake(starter, thread);
        } else {
            self.state.world.block(starter, Wait::Race(count), None);
        }
        gated.into_iter().for_each(|racer| self.wake(racer, starter));
        self.state.world.running = starter;
        if self.state.phase == Phase::Searching {
            Done::Suspended
        } else {
            Done::Halts(Halt::Start)
        }
    }

    fn finish_part(&mut self, thread: ThreadId, stays: bool) -> Done {
        let starter = self.state.world.waiting().find_map(|(id, wait)| match wait {
            Wait::Race(left) => Some((id, *left)),
            _ => None,
        });
        match starter {
            Some((starter, 1)) => self.wake(starter, thread),
            Some((starter, left)) => {
                self.recorder.order(thread, starter, false);
                self.state.world.block(starter, Wait::Race(left - 1), None);
            }
            None => {}
        }
        if !stays {
            return Done::Returns(0);
        }
        self.state.world.block(thread, Wait::Done, None);
        Done::Suspended
    }

    /// Makes the `Op::Search` that `thread` is about to repeat return `value` instead.
    pub(in crate::engine) fn answer_search(&mut self, value: u64, payload: &[u8]) {
        let thread = self.running();
        self.place(
            thread,
            self.registers(thread).rip + super::SYSCALL_BYTES,
            super::Position::Returning,
        );
        self.reply(thread, value, payload);
    }
}

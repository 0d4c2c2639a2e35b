//! Every outcome of a program, by brute force over a model that shares no code with its real run.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::programs::{Access, Op, Program};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Thread {
    next: usize,
    /// How far it is into that operation, and the operation's result so far.
    stage: u32,
    result: u32,
    digest: u32,
    has_released: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    cells: [u32; 2],
    guarded: u32,
    is_locked: bool,
    readers: u32,
    is_notified: bool,
    is_unparked: bool,
    messages: VecDeque<u32>,
    calls: u32,
    ends: [bool; 2],
    threads: Vec<Thread>,
}

/// What one indivisible step of an operation comes to.
enum Progress {
    Blocked,
    Next,
    Done(u32),
}

impl State {
    fn access(&mut self, access: Access, digest: u32) -> u32 {
        let cells = &mut self.cells;
        let (cell, new, result) = match access {
            Access::Load(cell) => (cell, cells[cell], cells[cell]),
            Access::Add(cell) => (cell, cells[cell] + 1, cells[cell]),
            Access::Bump(cell) => (cell, cells[cell] + 1, 0),
            Access::Swing(cell, old, new) if cells[cell] == old => (cell, new, 1),
            Access::Swing(cell, ..) => (cell, cells[cell], 0),
            Access::StoreIfOdd(cell, _) if digest.is_multiple_of(2) => (cell, cells[cell], 0),
            Access::Store(cell, value) | Access::StoreIfOdd(cell, value) => (cell, value, 0),
        };
        cells[cell] = new;
        result
    }

    /// `fills_backwards` is the order in which `memset` writes, which is its own affair.
    fn step(&mut self, id: usize, op: Op, fills_backwards: bool) -> Progress {
        use Progress::*;
        let Thread { stage, result, digest, .. } = self.threads[id];
        let until = |is_ready: bool| if is_ready { Done(0) } else { Blocked };
        match (op, stage) {
            (Op::Plain(access), _) => Done(self.access(access, digest)),
            (Op::TryLocked(_), 0) if self.is_locked => Done(0),
            (Op::Locked(..) | Op::Write(_) | Op::Read(_), 0) if self.is_locked => Blocked,
            (Op::Write(_), 0) if self.readers > 0 => Blocked,
            (Op::Locked(value, _) | Op::TryLocked(value) | Op::Write(value), 0) => {
                (self.is_locked, self.guarded) = (true, self.guarded * 4 + value);
                self.threads[id].result = self.guarded;
                Next
            }
            (Op::Read(_), 0) => {
                (self.readers, self.threads[id].result) = (self.readers + 1, self.guarded);
                Next
            }
            (Op::Locked(_, Some(access)) | Op::Read(Some(access)), 1) => {
                self.threads[id].result = result * 8 + self.access(access, digest);
                Next
            }
            (Op::Read(_), _) => {
                self.readers -= 1;
                Done(result)
            }
            (Op::Locked(..) | Op::TryLocked(_) | Op::Write(_), _) => {
                self.is_locked = false;
                Done(result)
            }
            (Op::Poll(_), 2) => Done(2),
            (Op::Poll(cell) | Op::CountedSpin(cell), _) if self.cells[cell] != 0 => Done(stage),
            (Op::CountedSpin(_), 2) => Blocked,
            (Op::Poll(_) | Op::CountedSpin(_), _) => Next,
            (Op::Spin(cell), _) => until(self.cells[cell] != 0),
            (Op::Wait, _) => until(self.is_notified),
            (Op::Park, _) => until(self.is_unparked),
            (Op::Notify, _) => {
                self.is_notified = true;
                Done(0)
            }
            (Op::Unpark, _) => {
                self.is_unparked = true;
                Done(0)
            }
            (Op::Send(value), _) => {
                self.messages.push_back(value);
                Done(0)
            }
            (Op::Receive, _) => self.messages.pop_front().map_or(Blocked, Done),
            (Op::TryReceive, _) => Done(self.messages.pop_front().unwrap_or(0)),
            (Op::Release, _) => {
                let had = !std::mem::replace(&mut self.threads[id].has_released, true);
                Done((had && self.threads.iter().all(|thread| thread.has_released)).into())
            }
            (Op::Rand, _) | (Op::Raise, 0) => {
                self.calls += 1;
                if op == Op::Rand { Done(self.calls - 1) } else { Next }
            }
            (Op::Raise, _) => Done(self.calls),
            (Op::Fill, _) => {
                self.ends[usize::from((stage == 0) == fills_backwards)] = true;
                if stage == 0 { Next } else { Done(0) }
            }
            (Op::Peek, 0) => {
                self.threads[id].result = self.ends[0].into();
                Next
            }
            (Op::Peek, _) => Done(2 * result + u32::from(self.ends[1])),
        }
    }
}

/// The cells and the guarded value, and then a digest of each thread's results. `None` if the
/// program can deadlock.
pub fn all_outcomes(program: &Program) -> Option<BTreeSet<String>> {
    let holds_reference = |ops: &Vec<Op>| ops.contains(&Op::Release);
    let thread = |ops| Thread { has_released: !holds_reference(ops), ..Thread::default() };
    let start = State { threads: program.iter().map(thread).collect(), ..State::default() };
    let mut pending = vec![(start.clone(), false), (start, true)];
    let (mut seen, mut outcomes) = (HashSet::new(), BTreeSet::new());
    while let Some((state, fills_backwards)) = pending.pop() {
        if !seen.insert((state.clone(), fills_backwards)) {
            continue;
        }
        let (known, mut is_over) = (pending.len(), true);
        for (id, ops) in program.iter().enumerate() {
            let Some(op) = ops.get(state.threads[id].next) else { continue };
            is_over = false;
            let mut after = state.clone();
            let progress = after.step(id, *op, fills_backwards);
            let thread = &mut after.threads[id];
            match progress {
                Progress::Blocked => continue,
                Progress::Next => thread.stage += 1,
                Progress::Done(result) => {
                    (thread.next, thread.stage, thread.result) = (thread.next + 1, 0, 0);
                    thread.digest = thread.digest.wrapping_mul(1024).wrapping_add(result);
                }
            }
            pending.push((after, fills_backwards));
        }
        if is_over {
            let digests: Vec<u32> = state.threads.iter().map(|thread| thread.digest).collect();
            outcomes.insert(format!("{:?}", (state.cells, state.guarded, digests)));
        } else if pending.len() == known {
            return None;
        }
    }
    Some(outcomes)
}

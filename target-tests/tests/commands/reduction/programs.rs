//! Small random programs.

/// One access to one of two cells. All are sequentially consistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Load(usize),
    Store(usize, u32),
    Add(usize),
    /// Adds, and ignores the result.
    Bump(usize),
    Swing(usize, u32, u32),
    /// Stores only if the thread's last result was odd, so that paths depend on the schedule.
    StoreIfOdd(usize, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Plain(Access),
    /// Updates a value under a mutex, and perhaps makes an access while holding that.
    Locked(u32, Option<Access>),
    TryLocked(u32),
    /// The same under a lock for readers and writers.
    Write(u32),
    Read(Option<Access>),
    /// Yields until a cell is set, at most twice, and gives the number of rounds.
    Poll(usize),
    /// Spins until a cell is set.
    Spin(usize),
    /// The same, counting up to two rounds in a thread-local.
    CountedSpin(usize),
    /// Waits on a condition variable for `Notify`.
    Wait,
    Notify,
    /// Parks until `Unpark`.
    Park,
    Unpark,
    Send(u32),
    Receive,
    TryReceive,
    /// Drops the thread's reference to a value, and says whether it was the last.
    Release,
    /// Calls libc's `rand`, and says how many calls came before.
    Rand,
    /// Raises a signal whose handler counts, and reads the count.
    Raise,
    /// Sets 64 bytes with one `memset`.
    Fill,
    /// Reads the first of those, and then the last.
    Peek,
}

pub type Program = Vec<Vec<Op>>;

/// Which operations a program mixes with its accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Atomics,
    Mutexes,
    RwLocks,
    Loops,
    Sleepers,
    Channels,
    References,
    Libc,
    Signals,
    Copies,
}

pub fn random_program(theme: Theme, random: &mut fastrand::Rng) -> Program {
    let shapes: &[&[usize]] = match theme {
        Theme::Atomics => &[&[3, 3], &[2, 2, 1], &[4, 2], &[1, 1, 1, 1]],
        _ => &[&[2, 2], &[3, 2], &[2, 1, 1], &[1, 1, 1]],
    };
    let shape = shapes[random.usize(..shapes.len())];
    let thread = |(thread, length): (usize, &usize)| {
        (0..*length).map(|_| random_op(theme, thread, random)).collect()
    };
    shape.iter().enumerate().map(thread).collect()
}

fn random_op(theme: Theme, thread: usize, random: &mut fastrand::Rng) -> Op {
    use Access::*;
    use Op::*;
    let (cell, value) = (random.usize(..2), random.u32(1..4));
    let accesses = [
        Load(cell),
        Load(cell),
        Store(cell, value),
        Add(cell),
        Bump(cell),
        Swing(cell, value - 1, value + 1),
        StoreIfOdd(cell, value),
    ];
    let access = accesses[random.usize(..accesses.len())];
    let inner = random.bool().then_some(access);
    let special: &[Op] = match theme {
        Theme::Atomics => &[Plain(access)],
        Theme::Mutexes => &[Locked(value, inner), Locked(value, inner), TryLocked(value)],
        Theme::RwLocks => &[Write(value), Read(inner), Read(None)],
        Theme::Loops if thread == 1 => &[Plain(Store(cell, value)), Plain(Bump(cell))],
        Theme::Loops => &[Poll(cell), Spin(cell), CountedSpin(cell)],
        Theme::Sleepers if thread == 1 => &[Notify, Unpark],
        Theme::Sleepers => &[Wait, Park],
        Theme::Channels if thread == 0 => &[Receive, TryReceive],
        Theme::Channels => &[Send(value)],
        Theme::References => &[Release],
        Theme::Libc => &[Rand],
        Theme::Signals => &[Raise],
        Theme::Copies => &[Fill, Peek],
    };
    if random.u8(..3) == 0 { Plain(access) } else { special[random.usize(..special.len())] }
}

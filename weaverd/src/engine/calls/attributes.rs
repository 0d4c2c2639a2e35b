//! What the kernel keeps for each thread, and so cannot for threads that share one of its own:
//! names, priorities, affinities and the folders under `/proc`. None has an effect on the schedule.

use libc::*;

use super::{Call, Done, fails, table};
use crate::engine::{Machine, Result};
use crate::model::descriptors::Kind;
use crate::schedule::ThreadId;
use crate::sys::abi::layout::SCRATCH;
use crate::sys::abi::quick_calls::{ALL_CPUS, CPUS};

const NAME_BYTES: usize = 15;
/// `getpriority` returns this less the niceness.
const NICE_OFFSET: i32 = 20;

impl Machine {
    pub(super) fn set_name(&mut self, thread: ThreadId, name: &[u8]) {
        let name = String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]);
        self.state.world.thread_mut(thread).name = Some(name.into());
    }

    /// The name that the kernel would give for a thread, unless that is the program's.
    pub(super) fn kernel_name(&self, thread: ThreadId) -> Option<&str> {
        self.name(thread).or(self.state.world.thread(thread).inherited_name.as_deref())
    }

    pub(super) fn priority_call(&mut self, call: Call) -> Result<Done> {
        let [first, second, third, ..] = call.arguments;
        let tid = match call.number {
            SYS_getpriority | SYS_setpriority => (first as u32 == PRIO_PROCESS).then_some(second),
            _ => Some(first),
        };
        let named =
            |tid| if tid as u32 == 0 { Some(call.thread) } else { self.thread_with_tid(tid) };
        let Some(thread) = tid.and_then(named) else {
            self.process.tainted = true;
            return self.pass(call).map(Done::Returns);
        };
        let parameters = if call.number == SYS_sched_setscheduler { third } else { second };
        match call.number {
            SYS_sched_getaffinity | SYS_sched_setaffinity => {
                return self.affinity_call(call, thread);
            }
            SYS_sched_getparam | SYS_sched_setparam | SYS_sched_setscheduler if parameters == 0 => {
                return fails(EINVAL);
            }
            SYS_sched_setscheduler if (second as i32) < 0 => return fails(EINVAL),
            _ => {}
        }
        let mut priority = self.state.world.thread(thread).priority;
        let mut result = 0;
        match call.number {
            SYS_getpriority => result = NICE_OFFSET - priority.nice,
            SYS_setpriority => priority.nice = (third as i32).clamp(-NICE_OFFSET, NICE_OFFSET - 1),
            SYS_sched_getscheduler => result = priority.policy,
            SYS_sched_getparam => self.process.write(second, &priority.level.to_le_bytes())?,
            SYS_sched_setparam => priority.level = self.process.read_u32(second)?,
            _ => (priority.policy, priority.level) = (second as i32, self.process.read_u32(third)?),
        }
        let levels = match priority.policy & !SCHED_RESET_ON_FORK {
            SCHED_FIFO | SCHED_RR => 1..=99,
            SCHED_OTHER | SCHED_BATCH | SCHED_IDLE => 0..=0,
            _ => return fails(EINVAL),
        };
        if !levels.contains(&priority.level) {
            return fails(EINVAL);
        }
        self.state.world.thread_mut(thread).priority = priority;
        Ok(Done::Returns(result.into()))
    }

    fn affinity_call(&mut self, call: Call, thread: ThreadId) -> Result<Done> {
        let [_, len, mask, ..] = call.arguments;
        if call.number == SYS_sched_getaffinity {
            let allowed = ALL_CPUS & !self.context(thread).attributes.barred_cpus;
            return self.process.write_words(mask, &[allowed.into()]).map(|()| Done::Returns(8));
        }
        let asked = self.process.read_bytes(mask, u64::from(len as u32).min(1))?;
        let Some(allowed) = asked.first().filter(|cpus| *cpus & ALL_CPUS != 0) else {
            return fails(EINVAL);
        };
        self.context_mut(thread).attributes.barred_cpus = ALL_CPUS & !allowed;
        Ok(Done::Returns(0))
    }

    /// Whether a folder under `/proc` is this process's.
    fn is_own(&self, folder: &str) -> bool {
        folder == "self" || folder.parse() == Ok(self.process.tracee().pid())
    }

    /// Opens a file that holds `text`, in place of one of the kernel's.
    fn open_text(&mut self, text: &str, flags: i32) -> Result<Done> {
        let closes_on_exec = if flags & O_CLOEXEC == 0 { 0 } else { MFD_CLOEXEC };
        self.process.shared.write(SCRATCH, format!("\0{text}").as_bytes());
        let descriptor =
            self.process.syscall(SYS_memfd_create, &[SCRATCH, closes_on_exec.into()])?;
        if descriptor >= 0 {
            let arguments = [descriptor as u64, SCRATCH + 1, text.len() as u64, 0];
            self.process.require(SYS_pwrite64, &arguments)?;
        }
        self.note_opened(descriptor, Kind::ReadOnly);
        Ok(Done::Returns(descriptor))
    }

    /// Opens a file that tells of the CPUs, or is in this process's or one of its threads' folders
    /// under `/proc`, if that is what `call` does.
    pub(super) fn open_thread_file(&mut self, mut call: Call) -> Result<Option<Done>> {
        let Some((address, flags)) = table::opened_path(call) else { return Ok(None) };
        let path = self.read_string(address);
        let path = str::from_utf8(&path).unwrap_or_default();
        if let Some(text) = text_on_cpus(path).filter(|_| table::is_read_only(flags)) {
            return self.open_text(&text, flags).map(Some);
        }
        let Some((folder, rest)) = path.strip_prefix("/proc/").and_then(|it| it.split_once('/'))
        else {
            return Ok(None);
        };
        let (tid, file) =
            rest.strip_prefix("task/").and_then(|it| it.split_once('/')).unwrap_or((folder, rest));
        let thread = match tid {
            "thread-self" => Some(call.thread),
            _ if matches!(file, "comm" | "stat" | "status")
                && tid == folder
                && self.is_own(folder) =>
            {
                self.thread_with_tid(self.process.shared.control().pid)
            }
            _ => tid.parse().ok().and_then(|tid| self.thread_with_tid(tid)),
        };
        // These lead to other files, which must be opened through the execution's view of them.
        let leads_on =
            ["fd/", "cwd", "root", "exe", "map_files/"].iter().any(|it| file.starts_with(it));
        let Some(thread) = thread.filter(|_| !leads_on && !file.contains("..")) else {
            return Ok(None);
        };
        if let Some(name) = self.kernel_name(thread).map(|name| format!("{name}\0")) {
            self.process.shared.write(SCRATCH, name.as_bytes());
            self.process.syscall(SYS_prctl, &[PR_SET_NAME as u64, SCRATCH])?;
            self.process.tainted = true;
        }
        self.process.shared.write(SCRATCH, format!("/proc/self/{file}\0").as_bytes());
        call.arguments[usize::from(call.number == SYS_openat)] = SCRATCH;
        let descriptor = self.pass(call)?;
        let kind = match file {
            _ if table::is_read_only(flags) => Kind::ReadOnly,
            "comm" => Kind::Name(thread),
            _ => Kind::Other,
        };
        self.note_opened(descriptor, kind);
        Ok(Some(Done::Returns(descriptor)))
    }
}

/// What the files from which libc and std count CPUs say on a machine with the subject's.
fn text_on_cpus(path: &str) -> Option<String> {
    if let Some("online" | "possible" | "present") = path.strip_prefix("/sys/devices/system/cpu/") {
        return Some(format!("0-{}\n", CPUS - 1));
    }
    // A container's quota would lower the count.
    match path.strip_prefix("/sys/fs/cgroup/")?.rsplit('/').next()? {
        "cpu.max" => Some("max 100000\n".into()),
        "cpu.cfs_quota_us" => Some("-1\n".into()),
        _ => None,
    }
}

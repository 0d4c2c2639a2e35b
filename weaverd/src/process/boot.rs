//! Launches a program and, before its first instruction, moves it to the fixed layout.
//!
//! Moving it by hand works where `personality` is refused, as in Docker.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::Arc;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC,
    PROT_NONE, PROT_READ, PROT_WRITE, c_long, user_regs_struct,
};
use nix::sys::resource::{Resource, getrlimit};

use super::agent::{Agent, routine};
use super::guards::MARKS;
use super::watchdog::Watchdog;
use super::{Image, Loaded, Parked, Process, from_kernel};
use crate::address::word_bytes;
use crate::error::{Error, Result};
use crate::semantics::allocator::Allocator;
use crate::sys::abi::layout::*;
use crate::sys::{Shared, Tracee};

const READ_WRITE: i32 = PROT_READ | PROT_WRITE;
const RESERVE: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
/// Room for `argv`, `envp` and the auxiliary vector, so that their size never moves the stack.
const VECTOR_BYTES: u64 = 64 << 10;

/// One line of `/proc/pid/maps`.
pub struct Mapping {
    pub range: Range<u64>,
    pub private_and_writable: bool,
    pub executable: bool,
}

pub fn mappings(tracee: Tracee) -> Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, permissions) = rest.split_once(' ')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(Mapping {
            range,
            private_and_writable: matches!(permissions.as_bytes(), [_, b'w', _, b'p', ..]),
            executable: matches!(permissions.as_bytes(), [_, _, b'x', ..]),
        })
    };
    let text = std::fs::read(tracee.proc_path("maps"))?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
}

/// Makes a system call in a process whose `rip` can be pointed at `syscall; int3`.
pub fn bare_syscall(tracee: Tracee, at: u64, number: c_long, arguments: &[u64]) -> Result<i64> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let [rdi, rsi, rdx, r10, r8, r9] = std::array::from_fn(argument);
    let (rip, rax, orig_rax) = (at, number as u64, u64::MAX);
    let before = tracee.registers()?;
    tracee.set_registers(user_regs_struct {
        rip,
        rax,
        orig_rax,
        rdi,
        rsi,
        rdx,
        r10,
        r8,
        r9,
        ..before
    })?;
    tracee.resume(0)?;
    tracee.wait()?;
    Ok(tracee.registers()?.rax as i64)
}

fn map_arguments(range: Range<u64>, protection: i32, flags: i32, descriptor: i32) -> [u64; 6] {
    let flags = flags | MAP_FIXED_NOREPLACE;
    [range.start, range.end - range.start, protection as u64, flags as u64, descriptor as u64, 0]
}

impl Process {
    /// Starts `command`, whose program is `image`. Returns the process, with thread 0 about to run
    /// its first instruction, and what it has loaded: the program and its dynamic loader.
    pub fn launch(
        command: &mut Command,
        image: Arc<Image>,
        random: [u8; 16],
    ) -> Result<(Process, Vec<Loaded>)> {
        kernel_release().map_err(std::io::Error::other)?;
        let shared = Shared::new()?;
        let tracee = Tracee::launch(command, shared.file())
            .map_err(|source| Error::Launch { path: image.path.clone(), source })?;
        let mut process = Process {
            tracee,
            alive: true,
            parked: Parked::Elsewhere,
            traps_counter: false,
            shared,
            origin: None,
            pages: Default::default(),
            tainted: false,
            is_reference: false,
            children: Default::default(),
            arrived: Vec::new(),
            watchdog: Watchdog::start(),
            slices: Default::default(),
            handover: Default::default(),
        };
        let loaded = process.boot(process.shared.file().as_raw_fd(), image, random)?;
        Ok((process, loaded))
    }

    /// Sets up a process that has just executed `image`, and has the shared block open as `block`.
    pub(super) fn boot(
        &mut self,
        block: i32,
        image: Arc<Image>,
        random: [u8; 16],
    ) -> Result<Vec<Loaded>> {
        let (start, process) = (self.tracee.registers()?, self);
        process.shared.context_mut(0).registers = from_kernel(&start, false);
        process.map_agent(start.rip, block)?;
        process.parked = Parked::InThread(0);
        let reserved = [
            (FREED_BITS..FREED_BITS + (HEAP_END - HEAP) / 128, READ_WRITE),
            (HEAP..HEAP_END, READ_WRITE),
            (MAPPINGS..MAPPINGS_END, PROT_NONE),
        ];
        for (range, protection) in reserved {
            process.require(libc::SYS_mmap, &map_arguments(range, protection, RESERVE, -1))?;
        }
        process.require(libc::SYS_close, &[block as u64])?;
        let loaded = process.move_to_layout(image, random)?;
        Ok(loaded)
    }

    fn map_agent(&mut self, entry: u64, file: i32) -> Result<()> {
        let original = self.read_bytes(entry, 3)?;
        self.tracee.patch(entry, &[0x0f, 0x05, 0xcc])?;
        let everything = READ_WRITE | PROT_EXEC;
        for arguments in [
            map_arguments(AGENT..AGENT_END, everything, RESERVE, -1),
            map_arguments(SHARED..SHARED_END, everything, MAP_SHARED | MAP_NORESERVE, file),
        ] {
            match bare_syscall(self.tracee, entry, libc::SYS_mmap, &arguments)? as i32 {
                errno if errno == -libc::EEXIST => {
                    return Err(Error::Limit("1 GiB of code and static data"));
                }
                errno @ -4095..0 => return Err(nix::Error::from_raw(-errno).into()),
                _ => {}
            }
        }
        self.tracee.patch(entry, &original)?;
        self.write(AGENT, &Agent::get().image)
    }

    fn move_to_layout(&mut self, image: Arc<Image>, random: [u8; 16]) -> Result<Vec<Loaded>> {
        let mut registers = self.shared.context(0).registers;
        let maps = mappings(self.tracee)?;
        let stack = maps.iter().find(|mapping| mapping.range.contains(&registers.rsp));
        let stack = stack.ok_or(Error::Memory(registers.rsp))?;
        let bytes = self.read_bytes(registers.rsp, stack.range.end - registers.rsp)?;
        let mut words: Vec<u64> =
            bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let environment = words[0] as usize + 2;
        let auxiliary =
            environment + words[environment..].iter().take_while(|w| **w != 0).count() + 1;
        let pairs =
            words[auxiliary..].chunks(2).take_while(|pair| pair[0] != libc::AT_NULL).count();
        words.truncate(auxiliary + 2 * pairs + 2);
        let find = |key| {
            words[auxiliary..].chunks(2).find(|pair| pair[0] == key).map_or(0, |pair| pair[1])
        };

        const HWCAP2_FSGSBASE: u64 = 2;
        self.shared.control_mut().sets_fs_base = find(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0;
        self.write(find(libc::AT_RANDOM), &random)?;
        let program = Loaded { bias: find(libc::AT_ENTRY).wrapping_sub(image.entry), image };
        let mut loaded = vec![program];
        if let Some(path) = &loaded[0].image.interpreter {
            loaded.push(Loaded { image: Image::open(path)?, bias: find(libc::AT_BASE) });
        }
        for (module, home) in loaded.iter_mut().zip([PROGRAM, LIBRARIES]) {
            let range = module.range();
            if !module.image.position_independent || range.end - range.start > LIBRARIES - PROGRAM {
                continue;
            }
            let shift = home.wrapping_sub(range.start);
            for Mapping { range: part, .. } in
                maps.iter().filter(|part| range.contains(&part.range.start))
            {
                let len = part.end.min(range.end.next_multiple_of(PAGE)) - part.start;
                let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
                self.require(
                    libc::SYS_mremap,
                    &[part.start, len, len, flags, part.start.wrapping_add(shift)],
                )?;
            }
            let pointers = words[auxiliary..].chunks_mut(2).filter_map(|pair| {
                matches!(pair[0], libc::AT_PHDR | libc::AT_ENTRY | libc::AT_BASE)
                    .then_some(&mut pair[1])
            });
            for pointer in pointers.chain([&mut registers.rip]).filter(|at| range.contains(at)) {
                *pointer = pointer.wrapping_add(shift);
            }
            module.bias = module.bias.wrapping_add(shift);
        }
        // Without the vDSO, clock reads and `getrandom` are system calls.
        for pair in words[auxiliary..].chunks_mut(2).filter(|pair| pair[0] == libc::AT_SYSINFO_EHDR)
        {
            pair[0] = libc::AT_IGNORE;
        }

        let protection = READ_WRITE | if stack.executable { PROT_EXEC } else { 0 };
        self.protect(main_stack(getrlimit(Resource::RLIMIT_STACK)?.0), protection)?;
        registers.rsp = MAIN_STACK_TOP - (8 * words.len() as u64).next_multiple_of(VECTOR_BYTES);
        self.write(registers.rsp, &word_bytes(&words))?;
        self.shared.context_mut(0).registers = registers;
        Ok(loaded)
    }

    /// Redirects the functions of a C library's allocator to the agent's.
    pub fn replace_allocator(&mut self, allocator: &Allocator, bias: u64) -> Result<()> {
        for (function, name) in &allocator.functions {
            let function = function + bias;
            let distance = (routine(name) - (function + 5)) as u32;
            self.tracee.patch(function, &[&[0xe9][..], &distance.to_le_bytes()].concat())?;
        }
        let errno_location = allocator.errno_location.map_or(0, |function| function + bias);
        self.write_words(routine("errno_location"), &[errno_location])
    }

    /// Lets the main stack reach `address`, if the subject has raised its limit that far.
    pub fn grow_main_stack(&mut self, address: u64) -> Result<bool> {
        let end = self.main_stack_bottom();
        if !(MAIN_STACK_FLOOR..end).contains(&address) {
            return Ok(false);
        }
        self.require(libc::SYS_getrlimit, &[libc::RLIMIT_STACK as u64, SCRATCH])?;
        let [limit] = self.read_words(SCRATCH)?;
        let bottom = main_stack(limit).start;
        if address < bottom {
            return Ok(false);
        }
        self.tainted = true;
        self.protect(bottom..end, self.protection(MAIN_STACK_TOP - PAGE) & !MARKS | READ_WRITE)?;
        Ok(true)
    }
}

fn main_stack(limit: u64) -> Range<u64> {
    MAIN_STACK_TOP - limit.clamp(1 << 20, MAIN_STACK_TOP - MAIN_STACK_FLOOR) / PAGE * PAGE
        ..MAIN_STACK_TOP
}

/// The oldest Linux with all that Weaver needs. `MAP_FIXED_NOREPLACE` came last.
pub const LEAST_KERNEL: [u32; 2] = [4, 17];

/// The running kernel's release, or why it will not do.
pub fn kernel_release() -> Result<String, String> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease")
        .map_err(|error| format!("/proc cannot be read ({error}); mount it"))?;
    check_release(release.trim())
}

fn check_release(release: &str) -> Result<String, String> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    let ([major, minor], version) = (LEAST_KERNEL, [0; 2].map(|_| numbers.next().unwrap_or(0)));
    if version < LEAST_KERNEL {
        return Err(format!("Linux {release} is too old; upgrade to {major}.{minor} or later"));
    }
    Ok(release.into())
}

#[cfg(test)]
mod tests {
    use super::check_release;

    #[test]
    fn releases_are_compared_as_numbers() {
        for new in ["4.17.0", "4.18.0-553.el8.x86_64", "5.4", "10.1-rc2"] {
            assert_eq!(check_release(new).as_deref(), Ok(new));
        }
        for old in ["4.9.0-19-amd64", "3.10.0-1160.el7", "4.4.0"] {
            assert!(check_release(old).unwrap_err().contains("upgrade to 4.17"));
        }
    }
}

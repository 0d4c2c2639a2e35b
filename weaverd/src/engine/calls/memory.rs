//! Memory mappings. Anonymous ones come from a reserve and mostly need no real call, so that an
//! execution that starts threads can still be rewound in place.

use std::ops::Range;

use libc::*;

use super::{Call, Done, fails};
use crate::engine::{Machine, Result};
use crate::process::Loaded;
use crate::sys::abi::layout::{
    BREAK, LARGE_MAPPINGS, MAPPINGS, MAPPINGS_END, PAGE, SMALL_MAPPINGS,
};

/// How much unmapped memory the kernel may go on holding.
const MOST_UNRELEASED: u64 = 64 << 20;
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

fn pages(address: u64, len: u64) -> Range<u64> {
    address..address.saturating_add(len.min(1 << 48).next_multiple_of(PAGE))
}

fn is_reserved(address: u64) -> bool {
    (MAPPINGS..MAPPINGS_END).contains(&address)
}

impl Machine {
    pub(super) fn memory_call(&mut self, call: Call) -> Result<Done> {
        let [address, len, third, ..] = call.arguments;
        let range = pages(address, len);
        match call.number {
            SYS_brk => self.move_break(address),
            SYS_mmap if len > 0 => self.map(call),
            _ if range.is_empty() || address % PAGE != 0 => Ok(Done::Returns(self.pass(call)?)),
            SYS_munmap => self.unmap(range),
            SYS_mremap => self.remap(call),
            SYS_mprotect if is_reserved(address) => {
                self.process.protect(range, third as i32)?;
                let control = self.process.shared.control_mut();
                if !control.reserve.is_newer(&self.state.world.mappings.in_snapshot, address) {
                    self.process.tainted = true;
                } else if third as i32 & PROT_EXEC == 0 {
                    control.settled.insert([SYS_mprotect as u64, address, len, third]);
                }
                self.note_new_code(third as i32);
                Ok(Done::Returns(0))
            }
            // Snapshots are forks, which must get every page.
            SYS_madvise if third as i32 == MADV_WIPEONFORK => fails(EINVAL),
            SYS_madvise if !matches!(third as i32, MADV_DONTNEED | MADV_REMOVE) => {
                Ok(Done::Returns(0))
            }
            _ => self.pass_tainting(call).map(Done::Returns),
        }
    }

    fn pass_tainting(&mut self, call: Call) -> Result<i64> {
        self.process.tainted = true;
        self.pass(call)
    }

    /// Code that was generated may have been rewritten while it was not executable.
    fn note_new_code(&mut self, protection: i32) {
        if protection & PROT_EXEC != 0 && self.translator.has_generated_code {
            self.translator.flush(&mut self.process);
        }
    }

    fn move_break(&mut self, wanted: u64) -> Result<Done> {
        if (BREAK..SMALL_MAPPINGS).contains(&wanted) {
            self.process.protect(pages(BREAK, wanted - BREAK), READ_WRITE)?;
            self.state.world.mappings.break_bytes = wanted - BREAK;
        }
        Ok(Done::Returns((BREAK + self.state.world.mappings.break_bytes) as i64))
    }

    fn map(&mut self, mut call: Call) -> Result<Done> {
        let [_, len, protection, flags, descriptor, offset] = call.arguments;
        let (protection, flags) = (protection as i32, flags as i32);
        let is_private_memory = flags & (MAP_ANONYMOUS | MAP_SHARED) == MAP_ANONYMOUS;
        if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT) == 0 {
            let is_library = flags & MAP_DENYWRITE != 0;
            let Some(start) =
                self.process.shared.control_mut().reserve.place(pages(0, len).end, is_library)
            else {
                return fails(ENOMEM);
            };
            if is_private_memory && is_reserved(start) {
                self.map_from_reserve(pages(start, len), protection, flags & MAP_STACK != 0)?;
                let settings = call.arguments[2] | call.arguments[3] << 32;
                self.process.shared.control_mut().settled.insert([
                    SYS_mmap as u64,
                    start,
                    len,
                    settings,
                ]);
                return Ok(Done::Returns(start as i64));
            }
            (call.arguments[0], call.arguments[3]) = (start, (flags | MAP_FIXED) as u64);
        }
        let result = self.pass_tainting(call)?;
        if result >= 0 {
            let range = pages(result as u64, len);
            if flags & MAP_SHARED != 0 {
                self.state.world.mappings.shared.push(range.clone());
            }
            if is_reserved(range.start) {
                self.process.note_protection(range, protection);
            }
            if protection & PROT_EXEC != 0 && !is_private_memory {
                self.note_module(descriptor, result as u64, offset)?;
            }
        }
        Ok(Done::Returns(result))
    }

    /// A stack is mapped with one protection and at once given another, in part. Leaving those
    /// parts as the last execution did saves two real calls.
    fn map_from_reserve(
        &mut self,
        mut range: Range<u64>,
        protection: i32,
        is_stack: bool,
    ) -> Result<()> {
        if is_stack && protection == PROT_NONE {
            return self.process.protect(range.start..range.start + PAGE, protection);
        }
        if is_stack
            && range.start < LARGE_MAPPINGS
            && self.process.protection(range.start) == PROT_NONE
        {
            self.undecided.insert(range.start);
            range.start += PAGE;
        }
        self.process.protect(range, protection)
    }

    fn note_module(&mut self, descriptor: u64, address: u64, offset: u64) -> Result<()> {
        let path = std::fs::read_link(self.process.tracee().descriptor_path(descriptor))?;
        let known = self.translator.image_at(&path);
        let Some(image) = known.or_else(|| self.image(&path)) else { return Ok(()) };
        let Some(bias) = image.bias_of_code(address, offset) else { return Ok(()) };
        let module = Loaded { image, bias };
        if self.state.translated && self.translator.clashes_with(&module) {
            self.translator.flush(&mut self.process);
        }
        if module.image.is_libc() {
            self.process.replace_allocator(&module)?;
        }
        let others = self.state.loaded.iter().filter(|other| other.range() != module.range());
        self.set_loaded(others.cloned().chain([module.clone()]).collect());
        Ok(())
    }

    fn unmap(&mut self, range: Range<u64>) -> Result<Done> {
        let len = range.end - range.start;
        if self.state.loaded.iter().any(|module| range.contains(&module.range().start)) {
            let kept =
                self.state.loaded.iter().filter(|module| !range.contains(&module.range().start));
            self.set_loaded(kept.cloned().collect());
        }
        if !is_reserved(range.start) {
            self.process.tainted = true;
            return Ok(Done::Returns(self.process.syscall(SYS_munmap, &[range.start, len])?));
        }
        let mappings = &mut self.state.world.mappings;
        mappings.unreleased += len;
        if mappings.unreleased > MOST_UNRELEASED && len > 16 * PAGE {
            self.release(range)?;
        }
        Ok(Done::Returns(0))
    }

    /// Gives pages back to the kernel, and their addresses back to the reserve.
    fn release(&mut self, range: Range<u64>) -> Result<()> {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
        self.process.tainted = true;
        self.process.require(
            SYS_mmap,
            &[range.start, range.end - range.start, 0, flags as u64, u64::MAX, 0],
        )?;
        self.process.note_protection(range, PROT_NONE);
        Ok(())
    }

    fn remap(&mut self, mut call: Call) -> Result<Done> {
        let [old, old_len, len, flags, ..] = call.arguments;
        if flags as i32 & MREMAP_FIXED == 0 && is_reserved(old) {
            if len <= old_len {
                return Ok(Done::Returns(old as i64));
            }
            let start = self.process.shared.control_mut().reserve.place(pages(0, len).end, false);
            let Some(start) = start.filter(|_| flags as i32 & MREMAP_MAYMOVE != 0) else {
                return fails(ENOMEM);
            };
            (call.arguments[3], call.arguments[4]) = (flags | MREMAP_FIXED as u64, start);
        }
        let result = self.pass_tainting(call)?;
        if result >= 0 && is_reserved(old) {
            self.process.note_protection(pages(result as u64, len), self.process.protection(old));
            self.release(pages(old, old_len))?;
        }
        Ok(Done::Returns(result))
    }
}

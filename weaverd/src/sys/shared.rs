//! The memory that weaverd shares with a subject.

use std::fs::File;
use std::{io, slice};

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::abi::layout::{
    CODE, CONTEXTS, CONTROL, LOG, LOG_END, MAX_THREADS, SHADOW, SHARED, SHARED_END,
};
use super::abi::{Context, Control, Record};

const _: () = assert!(CONTEXTS + (MAX_THREADS * size_of::<Context>()) as u64 <= CODE);

/// Addressed as the subject sees it. The subject is stopped whenever weaverd looks.
pub struct Shared {
    file: File,
    map: MmapRaw,
}

impl Shared {
    pub fn new() -> io::Result<Shared> {
        let file = File::from(memfd_create("weaver", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(SHARED_END - SHARED)?;
        Ok(Shared { map: MmapRaw::map_raw(&file)?, file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        assert!(address >= SHARED && address + len as u64 <= SHARED_END);
        self.map.as_mut_ptr().wrapping_add((address - SHARED) as usize)
    }

    pub fn bytes(&mut self, address: u64, len: usize) -> &mut [u8] {
        // SAFETY: the range is inside the mapping, which `self` borrows exclusively.
        unsafe { slice::from_raw_parts_mut(self.pointer(address, len), len) }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes(address, bytes.len()).copy_from_slice(bytes);
    }

    /// The shadow byte of an address.
    pub fn shadow(&self, address: u64) -> u8 {
        // SAFETY: the byte is inside the mapping.
        unsafe { *self.pointer(SHADOW + u64::from(address as u32), 1) }
    }

    /// The address of a thread's context.
    pub fn context_address(thread: usize) -> u64 {
        assert!(thread < MAX_THREADS);
        CONTEXTS + (thread * size_of::<Context>()) as u64
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the block is aligned and inside the mapping, and starts as valid zeroes.
        unsafe { &*self.pointer(CONTROL, size_of::<Control>()).cast() }
    }

    pub fn context(&self, thread: usize) -> &Context {
        // SAFETY: as in `control`; a context is plain integers.
        unsafe { &*self.pointer(Self::context_address(thread), size_of::<Context>()).cast() }
    }

    pub fn control_and_context(&mut self, thread: usize) -> (&mut Control, &mut Context) {
        let control = self.pointer(CONTROL, size_of::<Control>());
        let context = self.pointer(Self::context_address(thread), size_of::<Context>());
        // SAFETY: as in `control` and `context`; the two do not overlap.
        unsafe { (&mut *control.cast(), &mut *context.cast()) }
    }

    pub fn control_mut(&mut self) -> &mut Control {
        self.control_and_context(0).0
    }

    pub fn context_mut(&mut self, thread: usize) -> &mut Context {
        self.control_and_context(thread).1
    }

    /// The steps logged since `Control::log_next` was last reset.
    pub fn log(&self) -> &[Record] {
        let bytes = (self.control().log_next.clamp(LOG, LOG_END + size_of::<Record>() as u64) - LOG)
            as usize;
        // SAFETY: the range is aligned and inside the mapping, and records are plain integers.
        unsafe {
            slice::from_raw_parts(self.pointer(LOG, bytes).cast(), bytes / size_of::<Record>())
        }
    }
}

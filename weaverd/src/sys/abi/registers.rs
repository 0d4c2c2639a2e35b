//! A thread's general registers.

/// A thread's general registers, in the order of their x86 encoding.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Registers {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rflags: u64,
    pub rip: u64,
    pub fs_base: u64,
}

impl Registers {
    /// The sixteen that instructions name, by their numbers.
    pub fn general_mut(&mut self) -> [&mut u64; 16] {
        let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = self;
        let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = self;
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
    }
}

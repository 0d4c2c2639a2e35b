//! The stubs that start and end muting: see [`Pace::muted`](crate::sys::abi::Pace::muted). They run
//! at calls and entries, where the flags are dead.

use std::ops::Range;

use iced_x86::Code;
use iced_x86::Register::{ECX, RCX, RSP};

use super::code::{Assembler, JB, JNE_NEAR, slot};

impl Assembler {
    /// Mutes the function just entered, perhaps but for its first atomic operation.
    pub fn mute(&mut self, but_one_atomic: bool) {
        self.two(Code::Cmp_rm64_imm8, slot!(pace.muted), 0);
        let muted = self.far_skip(JNE_NEAR);
        self.two(Code::Mov_rm64_r64, slot!(pace.muted), RSP);
        self.two(Code::Mov_rm8_imm8, slot!(pace.next_atomic_is_step), i32::from(but_one_atomic));
        self.spill_rcx();
        self.two(Code::Mov_r32_rm32, ECX, slot!(pace.fuel));
        self.two(Code::Mov_rm32_r32, slot!(pace.saved_fuel), ECX);
        self.restore_rcx();
        self.land_far(muted);
    }

    /// Unmutes a thread that glibc is starting or ending, if the target in `rcx` of the call that it
    /// is about to make lies outside `libc`. That is the thread's own function, or a destructor.
    pub fn begin_callback(&mut self, libc: Range<u64>) {
        self.two(Code::Cmp_rm64_imm8, slot!(pace.muted), -1);
        let running = self.far_skip(JNE_NEAR);
        self.set(RCX, libc.start.wrapping_neg());
        self.two(Code::Add_r64_rm64, RCX, slot!(target));
        self.two(Code::Cmp_rm64_imm32, RCX, (libc.end - libc.start) as i32);
        let inside = self.far_skip(JB);
        self.two(Code::Mov_rm64_imm32, slot!(pace.muted), 0);
        self.two(Code::Mov_rm64_r64, slot!(pace.callback), RSP);
        self.land_far(inside);
        self.two(Code::Mov_r64_rm64, RCX, slot!(target));
        self.land_far(running);
    }

    /// Mutes the thread again, if that call has just returned.
    pub fn end_callback(&mut self) {
        self.two(Code::Cmp_rm64_r64, slot!(pace.callback), RSP);
        let other = self.far_skip(JNE_NEAR);
        self.two(Code::Mov_rm64_imm32, slot!(pace.muted), -1);
        self.two(Code::Mov_rm64_imm32, slot!(pace.callback), 0);
        self.land_far(other);
    }
}

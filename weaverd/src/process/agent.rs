//! The agent's image, linked for its fixed address.

use std::ops::Range;
use std::sync::LazyLock;

use object::{Object, ObjectSegment, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::sys::abi::layout::{AGENT, AGENT_END};

#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

static ELF: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/agent.so")));

/// The agent's bytes and the addresses of its routines.
pub struct Agent {
    pub image: Vec<u8>,
    routines: FxHashMap<&'static str, Range<u64>>,
}

static LINKED: LazyLock<Agent> = LazyLock::new(|| {
    let elf = object::File::parse(&ELF.0).expect("build.rs made the agent");
    let mut image = Vec::new();
    let mut place = |address: u64, bytes: &[u8]| {
        let end = address as usize + bytes.len();
        image.resize(image.len().max(end), 0);
        image[address as usize..end].copy_from_slice(bytes);
    };
    for segment in elf.segments() {
        assert!(AGENT + segment.address() + segment.size() <= AGENT_END);
        place(segment.address(), segment.data().expect("build.rs made the agent"));
    }
    for (address, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        place(address, &AGENT.wrapping_add_signed(relocation.addend()).to_le_bytes());
    }
    let routine = |symbol: object::Symbol<'static, '_>| {
        let code = symbol.address()..symbol.address() + symbol.size();
        Some((symbol.name().ok()?.strip_prefix("weaver_")?, code))
    };
    Agent { image, routines: elf.symbols().filter_map(routine).collect() }
});

impl Agent {
    pub fn get() -> &'static Agent {
        &LINKED
    }
}

/// The address of the routine `weaver_<name>`.
pub fn routine(name: &str) -> u64 {
    AGENT + LINKED.routines[name].start
}

/// The code of a routine that is made to be copied.
pub fn routine_code(name: &str) -> &'static [u8] {
    let code = &LINKED.routines[name];
    &LINKED.image[code.start as usize..code.end as usize]
}

//! What each function of an ELF file means for its steps.
//!
//! Verdicts rest on these rules: whatever they leave out must be harmless, or a gap. So a rule
//! applies only in the library that it is meant for, never to a name alone. A function is looked up
//! when it is first translated, since reading every name would take longer than a small search.

use std::ops::Range;
use std::path::Path;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::read::elf::{SectionHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, elf};

use super::libc::{self, Span};
use super::threads::{self, Build};
use super::{Elf, names};

/// Something that happens when a function is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Until it returns, nothing is a step.
    Mute,
    /// The same, except for its first atomic operation.
    MuteButOneAtomic,
    /// `pthread_join`: muted, and ordered after the exit of the thread in its first argument.
    Join,
    /// `std::thread::park`, which shares its token with `std::thread::scope`.
    Park,
    /// Its first atomic operation lowers the count of a scope's running threads.
    LeaveScope,
    /// It waits, but may return this at once.
    Wait(u8),
    /// `memcpy` or `memmove`.
    Copy,
    /// `memset`.
    Fill,
    /// It touches this memory.
    Touch(Span),
    /// It looks up or changes an environment variable.
    Environment { writes: bool },
    /// It does something that is not seen.
    Unseen(Blind),
}

/// Accesses that are not seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blind {
    StringRoutine,
    Instruction,
    ParkToken,
}

impl Blind {
    /// The gap, as a user reads it.
    pub fn gap(self) -> &'static str {
        match self {
            Blind::StringRoutine => "the program calls a string routine that Weaver does not know",
            Blind::Instruction => "an instruction's memory operand could not be followed",
            Blind::ParkToken => {
                "a thread parks after a thread::scope, which may take or leave a token"
            }
        }
    }
}

/// What a Rust function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    None,
    Entry(&'static [Entry]),
    /// See [`Entry::Wait`].
    Wait(u8),
    /// `std::thread::scope`, whose calls of the next two are muted.
    Scope,
    /// An atomic load, as of the count of a scope's running threads.
    ScopeCount,
    /// What a scope sleeps in.
    ScopeSleep,
}

/// Which instructions of a function's own body are steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Every access to memory that threads could share.
    Program,
    /// The same, in the C library, which never lends its locals.
    Libc,
    /// Writes alone. The maths library reads only its tables, and which depends on the CPU.
    Results,
    /// None, but atomics are logged. The loader's work falls to whichever thread needs it first, and
    /// the unwinder touches only its own thread's stack.
    Synchronisation,
    /// None.
    Silent,
}

/// The part that an ELF file plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// A program, or a library that is no part of the C runtime.
    Program,
    /// A program that holds its C library.
    StaticProgram,
    Glibc,
    /// musl, which is its own loader and has plain string routines.
    Musl,
    Maths,
    /// The dynamic loader or the unwinder.
    Support,
}

impl Library {
    /// What the file at `path` is. `is_shared` if it has a `SONAME` or needs other files.
    pub fn of(path: &Path, is_shared: bool) -> Library {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        match () {
            () if is(&["ld-musl-"]) => Library::Musl,
            () if !is_shared => Library::StaticProgram,
            () if is(&["libc.so.", "libc-2.", "libpthread.so.", "libpthread-2."]) => Library::Glibc,
            () if is(&["libm.so.", "libm-2."]) => Library::Maths,
            () if is(&["ld-linux-", "ld-2.", "libgcc_s.so."]) => Library::Support,
            () => Library::Program,
        }
    }

    fn body(self) -> Body {
        match self {
            Library::Program | Library::StaticProgram => Body::Program,
            Library::Glibc | Library::Musl => Body::Libc,
            Library::Maths => Body::Results,
            Library::Support => Body::Synchronisation,
        }
    }
}

/// What a function was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Rust's standard library, in a program whose root crate is not optimised.
    UnoptimisedStd,
    /// Other Rust in such a program.
    UnoptimisedRust,
    Other,
}

/// A function, by file address.
#[derive(Clone, Debug)]
pub struct Function {
    /// Empty if the file does not say.
    pub range: Range<u64>,
    pub role: Role,
    pub body: Body,
    pub source: Source,
    /// Whether it could be a part of one of glibc's string routines.
    pub may_be_string_routine: bool,
}

struct Symbol {
    start: u64,
    size: u32,
    /// Where its name is in the file.
    name: usize,
    is_resolver: bool,
}

/// A section's address, and where it is in the file.
type Section = (u64, Range<usize>);

/// The functions of one ELF file, by file address.
pub struct Roles {
    library: Library,
    pub build: Build,
    /// Ordered by address.
    symbols: Vec<Symbol>,
    /// `.eh_frame_hdr` and `.eh_frame`, which bound the functions that have no symbol.
    unwinding: Option<[Section; 2]>,
    /// The resolvers of string routines, each with the meaning of the routine that it picks.
    pub resolvers: Vec<(u64, &'static [Entry])>,
    /// The C library's `environ`.
    pub environment: Option<u64>,
}

impl Roles {
    pub fn new(elf: &Elf, library: Library) -> Roles {
        let (endian, file) = (elf.endian(), elf.data());
        let (mut symbols, mut build) = (Vec::new(), Build::default());
        let (full, dynamic) = (elf.elf_symbol_table(), elf.elf_dynamic_symbol_table());
        let table = if full.is_empty() { dynamic } else { full };
        if let Ok(header) = elf.elf_section_table().section(table.string_section()) {
            let names = header.sh_offset(endian) as usize;
            build = Build::of(header.data(endian, file).unwrap_or_default());
            let functions = table.iter().filter(|symbol| {
                matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
                    && symbol.st_value(endian) != 0
            });
            symbols.extend(functions.map(|symbol| Symbol {
                start: symbol.st_value(endian),
                size: symbol.st_size(endian) as u32,
                name: names.saturating_add(symbol.st_name(endian) as usize),
                is_resolver: symbol.st_type() == elf::STT_GNU_IFUNC,
            }));
        }
        symbols.sort_unstable_by_key(|symbol| symbol.start);
        let section = |name| {
            let section = elf.section_by_name(name)?;
            let (start, len) = section.file_range()?;
            Some((section.address(), start as usize..start.checked_add(len)? as usize))
        };
        let unwinding = section(".eh_frame_hdr").zip(section(".eh_frame")).map(Into::into);
        let mut roles =
            Roles { library, build, symbols, unwinding, resolvers: Vec::new(), environment: None };
        if roles.holds_libc() {
            let resolvers = roles.symbols.iter().filter(|symbol| symbol.is_resolver);
            roles.resolvers = resolvers
                .filter_map(|symbol| Some((symbol.start, libc::string_routine(symbol.name(file))?)))
                .collect();
            // Of the names of one resolver, a known one wins.
            roles
                .resolvers
                .sort_by_key(|(at, entries)| (*at, matches!(entries, [Entry::Unseen(_)])));
            roles.resolvers.dedup_by_key(|(at, _)| *at);
            // A static program may have resolvers of its own.
            roles.resolvers.retain(|(_, entries)| {
                library == Library::Glibc || !matches!(entries, [Entry::Unseen(_)])
            });
            let mut all = elf.dynamic_symbols().chain(elf.symbols());
            let environ = all.find(|it| it.is_definition() && it.name() == Ok("__environ"));
            roles.environment = environ.map(|symbol| symbol.address());
        }
        roles
    }

    fn holds_libc(&self) -> bool {
        matches!(self.library, Library::Glibc | Library::Musl | Library::StaticProgram)
    }

    /// The function that holds `address`, in the `file` that these roles were read from.
    pub fn function(&self, file: &[u8], address: u64) -> Function {
        let (body, role) = (self.library.body(), Role::None);
        let (aliases, is_glibc) = (self.aliases(address), self.library == Library::Glibc);
        let Some(range) = aliases.iter().map(Symbol::range).find(|it| it.contains(&address)) else {
            let range = self.unwound_range(file, address).unwrap_or_default();
            return Function {
                range,
                role,
                body,
                source: Source::Other,
                may_be_string_routine: is_glibc,
            };
        };
        let all_are = |test: fn(&str) -> bool| aliases.iter().all(|it| test(it.name(file)));
        let source = match () {
            () if !self.build.is_unoptimised || !all_are(names::is_rust) => Source::Other,
            () if all_are(names::is_in_std) => Source::UnoptimisedStd,
            () => Source::UnoptimisedRust,
        };
        let mut roles = aliases.iter().map(|symbol| self.role(file, symbol));
        let role = roles.find(|role| *role != Role::None).unwrap_or(role);
        let is_silent = aliases.iter().any(|symbol| self.is_life_cycle(file, symbol));
        let body = if is_silent { Body::Silent } else { body };
        let may_be_string_routine = is_glibc
            || self.library == Library::StaticProgram
                && aliases.iter().any(|symbol| libc::is_string_variant(symbol.name(file)));
        Function { range, role, body, source, may_be_string_routine }
    }

    /// The extent and name of the function that holds `address`.
    pub fn symbol<'a>(&self, file: &'a [u8], address: u64) -> Option<(Range<u64>, &'a str)> {
        let symbol = self.aliases(address).iter().find(|it| it.range().contains(&address))?;
        Some((symbol.range(), symbol.name(file)))
    }

    /// The symbols that start last at or before `address`.
    fn aliases(&self, address: u64) -> &[Symbol] {
        let before = &self.symbols[..self.symbols.partition_point(|it| it.start <= address)];
        before.chunk_by(|a, b| a.start == b.start).next_back().unwrap_or_default()
    }

    fn role(&self, file: &[u8], symbol: &Symbol) -> Role {
        let name = symbol.name(file);
        if names::is_rust(name) {
            return threads::role(name, self.build);
        }
        // Lazy binding runs a resolver in whichever thread first needs it.
        let is_bookkeeping =
            self.library != Library::Program && (symbol.is_resolver || name == libc::FRAME_SEARCH);
        let is_libcs = self.holds_libc() && !self.is_own(file, symbol);
        match libc::function(name.split('@').next().unwrap_or(name)) {
            _ if is_bookkeeping => Role::Entry(&[Entry::Mute]),
            entries @ [_, ..] if is_libcs => Role::Entry(entries),
            _ => Role::None,
        }
    }

    /// Whether a function of a static program lacks the reserved name that libc's would also have.
    fn is_own(&self, file: &[u8], symbol: &Symbol) -> bool {
        self.library == Library::StaticProgram
            && !self.aliases(symbol.start).iter().any(|alias| alias.name(file).starts_with("__"))
    }

    /// Whether a function of a static program is where glibc starts or ends a thread.
    fn is_life_cycle(&self, file: &[u8], symbol: &Symbol) -> bool {
        const NEIGHBOURS: usize = 8;
        if self.library != Library::StaticProgram || !libc::LIFE_CYCLE.contains(&symbol.name(file))
        {
            return false;
        }
        // `start_thread` is no reserved name, but glibc's is in one file with `pthread_create`.
        let later = &self.symbols[self.symbols.partition_point(|it| it.start <= symbol.start)..];
        symbol.name(file).starts_with("__")
            || later.iter().take(NEIGHBOURS).any(|it| it.name(file) == "__pthread_create_2_1")
    }

    fn unwound_range(&self, file: &[u8], address: u64) -> Option<Range<u64>> {
        let [(index_at, index), (frames_at, frames)] = self.unwinding.clone()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at).set_eh_frame(frames_at);
        let index = EhFrameHdr::new(file.get(index)?, LittleEndian).parse(&bases, 8).ok()?;
        let frames = EhFrame::new(file.get(frames)?, LittleEndian);
        let table = index.table()?;
        let entry =
            table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }
}

impl Symbol {
    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size.into())
    }

    fn name<'a>(&self, file: &'a [u8]) -> &'a str {
        let rest = file.get(self.name..).unwrap_or_default();
        str::from_utf8(&rest[..memchr::memchr(0, rest).unwrap_or(0)]).unwrap_or_default()
    }
}

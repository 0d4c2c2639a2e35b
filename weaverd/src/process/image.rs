//! What running an ELF file needs to know of it: its segments and a few of its symbols.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use object::read::elf::{Dyn, ProgramHeader};
use object::{Architecture, Object, ObjectSection, elf};

use crate::address::Module;
use crate::error::{Error, Result};
use crate::semantics::Elf;
use crate::semantics::atomics::{CPP_LIBRARY, DEV_BUILD_SYMBOL};
use crate::semantics::executors::Executors;
use crate::semantics::roles::{Function, Library, Roles};
use crate::sys::abi::layout::PAGE;
use crate::sys::map_file;

/// An ELF file. Addresses in it are file addresses.
pub struct Image {
    pub path: PathBuf,
    bytes: Mmap,
    /// From the first page of its first segment to the end of its last.
    pub span: Range<u64>,
    /// The executable segments, each with its offset in the file.
    code: Vec<(Range<u64>, u64)>,
    /// What no thread can write once it is loaded.
    constant: Vec<Range<u64>>,
    pub entry: u64,
    pub position_independent: bool,
    /// The dynamic loader that it asks for.
    pub interpreter: Option<PathBuf>,
    pub library: Library,
    roles: OnceLock<Roles>,
    uses_cpp: OnceLock<bool>,
    is_dev_build: OnceLock<bool>,
    executors: OnceLock<Executors>,
}

impl Image {
    pub fn open(path: &Path) -> Result<Arc<Image>> {
        let unreadable = |source| Error::Unreadable { path: path.into(), source };
        let bytes = map_file(path).map_err(unreadable)?;
        let elf = match object::File::parse(&*bytes) {
            Ok(object::File::Elf64(elf)) if elf.architecture() == Architecture::X86_64 => elf,
            Ok(_) => return Err(Error::WrongArchitecture(path.into())),
            Err(_) => return Err(Error::NotElf(path.into())),
        };
        let (mut span, mut code, mut constant) = (None::<Range<u64>>, Vec::new(), Vec::new());
        let (mut interpreter, mut is_shared) = (None, false);
        let endian = elf.endian();
        for header in elf.elf_program_headers() {
            let start = header.p_vaddr(endian);
            let range = start..start.saturating_add(header.p_memsz(endian));
            let (kind, flags) = (header.p_type(endian), header.p_flags(endian));
            if kind == elf::PT_LOAD {
                span = Some(span.map_or(start / PAGE * PAGE, |span| span.start)..range.end);
                if flags & elf::PF_X == elf::PF_X {
                    code.push((range.clone(), header.p_offset(endian)));
                }
            }
            if kind == elf::PT_GNU_RELRO || kind == elf::PT_LOAD && flags & elf::PF_W != elf::PF_W {
                constant.push(range);
            }
            if let Ok(Some(entries)) = header.dynamic(endian, &*bytes) {
                let is_link = |tag| tag == elf::DT_NEEDED || tag == elf::DT_SONAME;
                is_shared = elf.entry() == 0 || entries.iter().any(|it| is_link(it.d_tag(endian)));
            }
            if let Ok(Some(name)) = header.interpreter(endian, &*bytes) {
                interpreter = Some(PathBuf::from(String::from_utf8_lossy(name).as_ref()));
            }
        }
        Ok(Arc::new(Image {
            path: path.into(),
            span: span.filter(|span| !span.is_empty()).ok_or_else(|| Error::NotElf(path.into()))?,
            code,
            constant,
            entry: elf.entry(),
            position_independent: elf.kind() == object::ObjectKind::Dynamic,
            interpreter,
            library: Library::of(path, is_shared),
            roles: OnceLock::new(),
            uses_cpp: OnceLock::new(),
            is_dev_build: OnceLock::new(),
            executors: OnceLock::new(),
            bytes,
        }))
    }

    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(&*self.bytes).expect("it parsed when it was opened")
    }

    fn has_name(&self, table: &str, part: &str) -> bool {
        let elf = self.elf();
        let names = elf.section_by_name(table).and_then(|names| names.data().ok());
        memchr::memmem::find(names.unwrap_or_default(), part.as_bytes()).is_some()
    }

    /// Whether it has debug info and links libstdc++.
    pub fn uses_cpp(&self) -> bool {
        *self.uses_cpp.get_or_init(|| {
            self.has_name(".dynstr", CPP_LIBRARY) && self.has_name(".shstrtab", ".debug_line")
        })
    }

    /// Whether it is Rust that was built without optimisation, at least in part.
    pub fn is_dev_build(&self) -> bool {
        *self.is_dev_build.get_or_init(|| self.has_name(".strtab", DEV_BUILD_SYMBOL))
    }

    pub fn is_libc(&self) -> bool {
        self.library == Library::Glibc
    }

    /// Whether it is part of the C runtime.
    pub fn is_runtime(&self) -> bool {
        !matches!(self.library, Library::Program | Library::StaticProgram)
    }

    pub fn roles(&self) -> &Roles {
        self.roles.get_or_init(|| Roles::new(&self.elf(), self.library))
    }

    pub fn executors(&self) -> &Executors {
        self.executors.get_or_init(|| Executors::new(&self.elf()))
    }

    /// The extent, mangled name and code of the function that holds `address`.
    pub fn symbol(&self, address: u64) -> Option<(Range<u64>, &str, &[u8])> {
        let (range, name) = self.roles().symbol(&self.bytes, address)?;
        Some((range.clone(), name, self.code(range)))
    }

    /// The function that holds `address`.
    pub fn function(&self, address: u64) -> Function {
        self.roles().function(&self.bytes, address)
    }

    /// The instructions in `range`, or none if the file lacks some.
    pub fn code(&self, range: Range<u64>) -> &[u8] {
        let segment = self.code.iter().find(|(segment, _)| segment.contains(&range.start));
        let bytes = segment.and_then(|(segment, offset)| {
            let start = offset.checked_add(range.start - segment.start)? as usize;
            self.bytes.get(start..)?.get(..(range.end - range.start) as usize)
        });
        bytes.unwrap_or_default()
    }

    /// The bias under which the mapping of `offset` at `address` is one of its code segments.
    pub fn bias_of_code(&self, address: u64, offset: u64) -> Option<u64> {
        let (range, _) = self.code.iter().find(|(_, start)| start / PAGE * PAGE == offset)?;
        address.checked_sub(range.start / PAGE * PAGE)
    }
}

/// An image as the subject has it mapped.
#[derive(Clone)]
pub struct Loaded {
    pub image: Arc<Image>,
    pub bias: u64,
}

impl Loaded {
    pub fn range(&self) -> Range<u64> {
        self.image.span.start + self.bias..self.image.span.end + self.bias
    }

    pub fn module(&self) -> Module {
        Module { path: self.image.path.clone(), bias: self.bias, range: self.range() }
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.image.code.iter().any(|(code, _)| code.contains(&address.wrapping_sub(self.bias)))
    }

    pub fn is_constant(&self, address: u64) -> bool {
        self.image.constant.iter().any(|range| range.contains(&address.wrapping_sub(self.bias)))
    }
}

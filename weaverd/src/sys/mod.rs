//! The only unsafe code: thin, safe wrappers over the kernel.

mod mapped_file;

pub use mapped_file::map_file;

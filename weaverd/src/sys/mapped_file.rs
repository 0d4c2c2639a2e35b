//! Maps a file for reading.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

/// Maps a whole regular file, read-only.
pub fn map_file(path: &Path) -> io::Result<Mmap> {
    // Opening a FIFO would block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: the mapping is unsound only if the file is changed in place. These are programs and
    // their debug files, which linkers replace rather than edit.
    unsafe { Mmap::map(&file) }
}

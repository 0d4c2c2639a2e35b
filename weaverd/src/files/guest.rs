//! What the view needs of a traced process.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use libc::{EFAULT, ENAMETOOLONG, PATH_MAX, c_long};

use super::{Failure, Result, fail};

/// A process that is stopped at a system call.
pub trait Guest {
    fn pid(&self) -> i32;
    /// Whether it knows itself, or one of its threads, by this id.
    fn is_own_id(&self, id: u64) -> bool;
    /// Whether all that shares its working folder is stopped while it makes a call.
    fn runs_alone(&self) -> bool;
    /// The time on its wall clock.
    fn now(&self) -> Duration;
    /// Reads as much of `buffer` as is mapped, and says how much that was.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool;
    /// Puts bytes in its memory until the call is over, aligned to a word.
    fn stash(&mut self, bytes: &[u8]) -> crate::error::Result<u64>;
    /// Makes a system call that does not block. Failure is a negated `errno`.
    fn call(&mut self, number: c_long, arguments: &[u64]) -> crate::error::Result<i64>;
}

impl dyn Guest + '_ {
    pub(super) fn bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        if len == 0 || self.read(address, &mut bytes) == len { Ok(bytes) } else { fail(EFAULT) }
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let bytes = self.bytes(address, 8 * N)?;
        Ok(std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
    }

    pub(super) fn string(&self, address: u64) -> Result<Vec<u8>> {
        const USUAL_BYTES: usize = 256;
        for len in [USUAL_BYTES, PATH_MAX as usize] {
            let mut bytes = vec![0; len];
            let readable = self.read(address, &mut bytes);
            if let Some(end) = memchr::memchr(0, &bytes[..readable]) {
                bytes.truncate(end);
                return Ok(bytes);
            } else if readable < len {
                return fail(EFAULT);
            }
        }
        fail(ENAMETOOLONG)
    }

    pub(super) fn put(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() || self.write(address, bytes) { Ok(()) } else { fail(EFAULT) }
    }

    pub(super) fn lend(&mut self, bytes: &[u8]) -> Result<u64> {
        self.stash(bytes).map_err(Failure::Broken)
    }

    pub(super) fn lend_path(&mut self, path: &Path) -> Result<u64> {
        self.lend(&[path.as_os_str().as_bytes(), b"\0"].concat())
    }

    pub(super) fn make(&mut self, number: c_long, arguments: &[u64]) -> Result<i64> {
        match self.call(number, arguments).map_err(Failure::Broken)? {
            errno @ ..0 => fail(-errno as i32),
            result => Ok(result),
        }
    }

    /// The link in `/proc` to what a descriptor, or `AT_FDCWD`, is open on.
    pub(super) fn link_to(&self, descriptor: u64) -> PathBuf {
        match descriptor as i32 {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.pid()).into(),
            number => format!("/proc/{}/fd/{number}", self.pid()).into(),
        }
    }

    /// The offset and the flags of a descriptor.
    pub(super) fn position_and_flags(&self, descriptor: u64) -> Result<(u64, i32)> {
        let path = format!("/proc/{}/fdinfo/{}", self.pid(), descriptor as i32);
        let text = std::fs::read_to_string(path).or(fail(libc::EBADF))?;
        let field = |name, radix| {
            let value = text.lines().find_map(|line| line.strip_prefix(name));
            value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).unwrap_or(0)
        };
        Ok((field("pos:", 10), field("flags:", 8) as i32))
    }
}

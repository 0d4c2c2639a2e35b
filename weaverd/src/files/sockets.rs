//! Unix sockets that are named by paths.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::*;

use super::calls::{CURRENT, Plan, Request, Sequel};
use super::resolve::{Last, Target};
use super::{Failure, Guest, Result, View, fail};

const FAMILY: [u8; 2] = (AF_UNIX as u16).to_le_bytes();
const LONGEST_ADDRESS: usize = size_of::<sockaddr_un>();

/// The path in a socket address, if it has one.
fn read_path(guest: &dyn Guest, address: u64, len: u64) -> Option<Vec<u8>> {
    let len = Some(len as u32 as usize).filter(|len| address != 0 && *len <= LONGEST_ADDRESS)?;
    let bytes = guest.bytes(address, len).ok()?;
    let path = bytes.strip_prefix(&FAMILY)?.split(|byte| *byte == 0).next()?;
    (!path.is_empty()).then(|| path.into())
}

fn address_of(path: &[u8]) -> Vec<u8> {
    [&FAMILY, path, b"\0"].concat()
}

fn lend_address(guest: &mut dyn Guest, path: &Path) -> Result<[u64; 2]> {
    let address = address_of(path.as_os_str().as_bytes());
    if address.len() > LONGEST_ADDRESS {
        let what = format!("a socket whose private path, {}, is too long", path.display());
        return Err(Failure::Refused(what));
    }
    Ok([guest.lend(&address)?, address.len() as u64])
}

impl View {
    pub(super) fn bind(&mut self, guest: &mut dyn Guest, mut request: Request) -> Result<Plan> {
        let [_, address, len, ..] = request.arguments;
        let Some(path) = read_path(guest, address, len) else { return Ok(Plan::Unchanged) };
        let found = self.find(guest, CURRENT, &path, Last::Name, 0)?;
        let mut binding = |guest: &mut dyn Guest, path: &Path| {
            request.arguments[1..3].copy_from_slice(&lend_address(guest, path)?);
            Ok(request)
        };
        match found.target {
            Target::Direct(_) if !found.diverted => Ok(Plan::Unchanged),
            Target::Direct(_) => {
                Ok(Plan::Becomes(binding(guest, &found.direct_path())?, Sequel::Nothing))
            }
            Target::Node(_) => fail(EADDRINUSE),
            Target::Missing => {
                let (id, _) = self.add(guest, &found, S_IFSOCK, binding)?;
                self.tree[id].address = address_of(&path);
                Ok(Plan::Returns(0))
            }
        }
    }

    /// The address that the kernel needs in place of the program's, if that differs.
    fn destination(
        &mut self,
        guest: &mut dyn Guest,
        address: u64,
        len: u64,
    ) -> Result<Option<[u64; 2]>> {
        let Some(path) = read_path(guest, address, len) else { return Ok(None) };
        let found = self.find(guest, CURRENT, &path, Last::Follow, 0)?;
        let path = match found.target {
            Target::Missing => return fail(ENOENT),
            Target::Node(id) if self.tree[id].origin.is_none() || found.diverted => {
                self.contents_path(id)
            }
            Target::Direct(_) if found.diverted => found.direct_path(),
            _ => return Ok(None),
        };
        lend_address(guest, &path).map(Some)
    }

    /// A call whose arguments `index` and the next are an address and its length.
    pub(super) fn address_to(
        &mut self,
        guest: &mut dyn Guest,
        mut request: Request,
        index: usize,
    ) -> Result<Plan> {
        let given = &mut request.arguments[index..index + 2];
        let Some(address) = self.destination(guest, given[0], given[1])? else {
            return Ok(Plan::Unchanged);
        };
        given.copy_from_slice(&address);
        Ok(Plan::Becomes(request, Sequel::Nothing))
    }

    pub(super) fn message_to(
        &mut self,
        guest: &mut dyn Guest,
        mut request: Request,
    ) -> Result<Plan> {
        let mut header = guest.words::<7>(request.arguments[1])?;
        let Some(address) = self.destination(guest, header[0], header[1])? else {
            return Ok(Plan::Unchanged);
        };
        header[..2].copy_from_slice(&address);
        request.arguments[1] = guest.lend(&crate::address::word_bytes(&header))?;
        Ok(Plan::Becomes(request, Sequel::Nothing))
    }

    /// A call that gives an address, which may be one in the store.
    pub(super) fn address_from(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
        buffer: u64,
        len_at: u64,
    ) -> Result<Plan> {
        Ok(match read_len(guest, len_at) {
            Ok(room) if buffer != 0 => {
                Plan::Becomes(request, Sequel::Address { buffer, len_at, room })
            }
            _ => Plan::Unchanged,
        })
    }

    pub(super) fn restore_address(
        &self,
        guest: &mut dyn Guest,
        buffer: u64,
        len_at: u64,
        room: usize,
    ) -> Result<()> {
        let given = read_len(guest, len_at)?.min(room);
        let number =
            read_path(guest, buffer, given as u64).and_then(|path| self.store.number(&path));
        let Some(id) = number.and_then(|number| self.tree.stored.get(number)) else {
            return Ok(());
        };
        let mut address = self.tree[*id].address.clone();
        guest.put(len_at, &(address.len() as u32).to_le_bytes())?;
        address.resize(address.len().max(given).min(room), 0);
        guest.put(buffer, &address)
    }
}

fn read_len(guest: &dyn Guest, address: u64) -> Result<usize> {
    Ok(u32::from_le_bytes(guest.bytes(address, 4)?.as_chunks().0[0]) as usize)
}

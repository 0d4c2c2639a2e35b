//! The table of system calls that name or change files.
#![allow(non_upper_case_globals, reason = "libc's names for system calls")]

use std::path::Path;

use libc::*;

use super::resolve::{Found, Last, Target};
use super::tree::NodeId;
use super::{Failure, Guest, Result, View, fail};

pub const CURRENT: u64 = AT_FDCWD as u64;
const KEEP: u64 = AT_SYMLINK_NOFOLLOW as u64;
const SYS_fchmodat2: c_long = 452;

#[derive(Clone, Copy)]
pub struct Request {
    pub number: c_long,
    pub arguments: [u64; 6],
}

/// What becomes of a call.
pub enum Plan {
    /// The kernel gets it as it is.
    Unchanged,
    /// It has been carried out.
    Returns(i64),
    /// The kernel gets this call, which may block, and [`View::leave`] gets the result.
    Becomes(Request, Sequel),
}

/// What is left to do when a call returns.
#[derive(Clone, Copy)]
pub enum Sequel {
    Nothing,
    /// It wrote to this file in the store, which may be full. Some calls return 0 when they do.
    Wrote {
        id: NodeId,
        least_result: i64,
    },
    /// It gave a socket address. These say where, where its length is, and how much room there was.
    Address {
        buffer: u64,
        len_at: u64,
        room: usize,
    },
}

impl Request {
    /// The same call with another path, in place of argument `index`.
    pub(super) fn with_path(
        mut self,
        guest: &mut dyn Guest,
        index: usize,
        path: &Path,
    ) -> Result<Request> {
        self.arguments[index] = guest.lend_path(path)?;
        Ok(self)
    }

    pub(super) fn make(self, guest: &mut dyn Guest) -> Result<Plan> {
        guest.make(self.number, &self.arguments).map(Plan::Returns)
    }
}

impl View {
    /// Decides a call that `guest` is about to make. The failure is never [`Failure::Errno`].
    pub fn enter(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let plan = match self.change(guest, request) {
            Ok(Some(plan)) => Ok(plan),
            Ok(None) if self.tree.changed => self.query(guest, request),
            Ok(None) => Ok(Plan::Unchanged),
            Err(failure) => Err(failure),
        };
        if matches!(request.number, SYS_chdir | SYS_fchdir) {
            self.tree.working_folder = None;
        }
        match plan {
            Err(Failure::Errno(errno)) => Ok(Plan::Returns(-i64::from(errno))),
            other => other,
        }
    }

    /// Finishes a [`Plan::Becomes`].
    pub fn leave(
        &mut self,
        guest: &mut dyn Guest,
        sequel: Sequel,
        result: i64,
    ) -> crate::error::Result<()> {
        match sequel {
            // The real disk may have room, and a program that met this could lose data.
            Sequel::Wrote { .. } if matches!(-result as i32, ENOSPC | EDQUOT) && result < 0 => {
                let full = std::io::Error::from_raw_os_error(-result as i32);
                return Err(crate::error::Error::PrivateFiles(full));
            }
            Sequel::Wrote { id, least_result } if result >= least_result => {
                self.tree[id].note_modified(super::attributes::now(guest));
            }
            Sequel::Address { buffer, len_at, room } if result >= 0 => {
                // The kernel has just written to the same memory.
                let _ = self.restore_address(guest, buffer, len_at, room);
            }
            _ => {}
        }
        Ok(())
    }

    /// The calls that concern the view even while it is the same as the real files.
    fn change(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Option<Plan>> {
        let [a, b, c, d, e, _] = request.arguments;
        let plan = match request.number {
            SYS_open => self.open(guest, [CURRENT, a], [b, c, 0]),
            SYS_creat => {
                self.open(guest, [CURRENT, a], [(O_CREAT | O_WRONLY | O_TRUNC) as u64, b, 0])
            }
            SYS_openat => self.open(guest, [a, b], [c, d, 0]),
            SYS_openat2 if d >= 24 => guest.words(c).and_then(|how| self.open(guest, [a, b], how)),
            SYS_truncate => self.truncate(guest, request),

            SYS_mkdir => self.create(guest, request, [CURRENT, a], 0, S_IFDIR),
            SYS_mkdirat => self.create(guest, request, [a, b], 1, S_IFDIR),
            SYS_mknod => self.create(guest, request, [CURRENT, a], 0, b as u32 & S_IFMT),
            SYS_mknodat => self.create(guest, request, [a, b], 1, c as u32 & S_IFMT),
            SYS_symlink => self.create(guest, request, [CURRENT, b], 1, S_IFLNK),
            SYS_symlinkat => self.create(guest, request, [b, c], 2, S_IFLNK),
            SYS_bind => self.bind(guest, request),
            SYS_unlink => self.remove(guest, [CURRENT, a], 0),
            SYS_rmdir => self.remove(guest, [CURRENT, a], AT_REMOVEDIR as u64),
            SYS_unlinkat => self.remove(guest, [a, b], c),
            SYS_link => self.link(guest, [CURRENT, a], [CURRENT, b], 0),
            SYS_linkat => self.link(guest, [a, b], [c, d], e),
            SYS_rename => self.rename(guest, [CURRENT, a], [CURRENT, b], 0),
            SYS_renameat => self.rename(guest, [a, b], [c, d], 0),
            SYS_renameat2 => self.rename(guest, [a, b], [c, d], e as u32),

            SYS_chmod | SYS_chown | SYS_setxattr | SYS_removexattr | SYS_utime | SYS_utimes => {
                self.set_by_path(guest, request, 0, 0)
            }
            SYS_lchown | SYS_lsetxattr | SYS_lremovexattr => {
                self.set_by_path(guest, request, 0, KEEP)
            }
            SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr => {
                self.set_by_descriptor(guest, request)
            }
            SYS_utimensat | SYS_futimesat if b == 0 => self.set_by_descriptor(guest, request),
            SYS_fchmodat | SYS_futimesat => self.set_by_path(guest, request, 1, 0),
            SYS_fchmodat2 | SYS_utimensat => self.set_by_path(guest, request, 1, d),
            SYS_fchownat => self.set_by_path(guest, request, 1, e),

            // Offsets in a listing are the view's from the start, so they outlast a change.
            SYS_getdents64 | SYS_getdents => self.list(guest, request),
            SYS_inotify_add_watch => self.watch(guest, request),
            SYS_flock => self.lock(guest, a),
            SYS_fcntl if matches!(b as i32, F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW) => {
                self.lock(guest, a)
            }
            SYS_ioctl if b as u32 == FS_IOC_SETFLAGS as u32 || b as u32 == FS_IOC_FSSETXATTR => {
                match self.find_descriptor(guest, a)?.target {
                    Target::Node(_) => {
                        Err(Failure::Refused("an ioctl that sets a file's flags".into()))
                    }
                    _ => Ok(Plan::Unchanged),
                }
            }
            // The C library falls back on older calls, as it would on an older kernel.
            463..=466 | 468 | 469 => fail(ENOSYS),
            SYS_mount
            | SYS_umount2
            | SYS_chroot
            | SYS_pivot_root
            | SYS_swapon
            | SYS_acct
            | SYS_open_by_handle_at
            | SYS_move_mount
            | SYS_fsmount
            | SYS_mount_setattr
            | SYS_fanotify_mark => {
                let name = syscalls::Sysno::new(request.number as usize).map_or("", |n| n.name());
                Err(Failure::Refused(format!("the system call {name}")))
            }
            _ => return Ok(None),
        };
        plan.map(Some)
    }

    /// The calls that concern the view once it differs from the real files.
    fn query(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let [a, b, c, d, e, f] = request.arguments;
        match request.number {
            SYS_fstat => {
                let found = self.find_descriptor(guest, a)?;
                self.status(guest, found, b, None)
            }
            SYS_stat | SYS_lstat | SYS_newfstatat | SYS_statx => {
                let (path, flags, buffer, mask) = match request.number {
                    SYS_stat => ([CURRENT, a], 0, b, None),
                    SYS_lstat => ([CURRENT, a], KEEP, b, None),
                    SYS_newfstatat => ([a, b], d, c, None),
                    _ => ([a, b], c, e, Some(d)),
                };
                let found = self.find_argument(guest, path, Last::unless_kept(flags), flags)?;
                self.status(guest, found, buffer, mask)
            }
            SYS_access | SYS_getxattr | SYS_listxattr | SYS_statfs | SYS_chdir => {
                self.ask(guest, request, 0, 0)
            }
            SYS_lgetxattr | SYS_llistxattr => self.ask(guest, request, 0, KEEP),
            SYS_faccessat => self.ask(guest, request, 1, 0),
            SYS_faccessat2 => self.ask(guest, request, 1, d),
            SYS_fgetxattr | SYS_flistxattr => self.ask_by_descriptor(guest, request),
            SYS_readlink => self.read_link(guest, [CURRENT, a], b, c),
            SYS_readlinkat => self.read_link(guest, [a, b], c, d),
            SYS_getcwd => self.current_folder(guest, a, b),
            SYS_execve => self.execute(guest, [CURRENT, a], [b, c], 0),
            SYS_execveat => self.execute(guest, [a, b], [c, d], e),

            SYS_connect => self.address_to(guest, request, 1),
            SYS_sendto => self.address_to(guest, request, 4),
            SYS_sendmsg => self.message_to(guest, request),
            SYS_getsockname | SYS_getpeername | SYS_accept | SYS_accept4 => {
                self.address_from(guest, request, b, c)
            }
            SYS_recvfrom => self.address_from(guest, request, e, f),
            SYS_recvmsg => {
                let [name] = guest.words(b)?;
                self.address_from(guest, request, name, b + 8)
            }

            SYS_close if self.watches.has_mirrors() => self.report_close(guest, a),
            // A file that may be written anywhere is no log.
            SYS_fcntl if b as i32 == F_SETFL && c as i32 & O_APPEND == 0 => {
                if let Some(id) = self.find_descriptor(guest, a)?.node() {
                    self.tree[id].used_as_data = true;
                }
                Ok(Plan::Unchanged)
            }
            // The commit syncs what it keeps.
            SYS_fsync | SYS_fdatasync => Ok(match self.find_descriptor(guest, a)?.node() {
                Some(id) if self.tree[id].is_file() || self.tree[id].is_folder() => {
                    Plan::Returns(0)
                }
                _ => Plan::Unchanged,
            }),
            _ => self.write(guest, request),
        }
    }

    /// Finds the path in argument `index`, which follows a folder's descriptor unless it is first.
    pub(super) fn find_in(
        &mut self,
        guest: &dyn Guest,
        request: Request,
        index: usize,
        flags: u64,
    ) -> Result<Found> {
        let start = if index == 0 { CURRENT } else { request.arguments[0] };
        self.find_argument(
            guest,
            [start, request.arguments[index]],
            Last::unless_kept(flags),
            flags,
        )
    }

    /// A question that the kernel can answer, given the right path.
    fn ask(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
        index: usize,
        flags: u64,
    ) -> Result<Plan> {
        let found = self.find_in(guest, request, index, flags)?;
        let path = match &found.target {
            Target::Missing => return fail(ENOENT),
            Target::Direct(_) if !found.diverted => return Ok(Plan::Unchanged),
            Target::Direct(_) => found.direct_path(),
            Target::Node(id) => self.reachable(&found, self.attributes_path(*id)),
        };
        Ok(Plan::Becomes(request.with_path(guest, index, &path)?, Sequel::Nothing))
    }

    fn ask_by_descriptor(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let id = self.find_descriptor(guest, request.arguments[0])?.node();
        let Some(id) = id.filter(|id| !self.tree[*id].filled) else { return Ok(Plan::Unchanged) };
        let number = if request.number == SYS_fgetxattr { SYS_getxattr } else { SYS_listxattr };
        Request { number, ..request }.with_path(guest, 0, &self.attributes_path(id))?.make(guest)
    }
}

const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;

//! Tells whether a method was called on one particular object.

use super::code::Code;
use super::sites::Sites;
use crate::debuginfo::positions::Site;
use crate::debuginfo::{Activation, Place, Target};

/// The two counts that come before the value in an `Arc` or an `Rc`.
const COUNTS_SIZE: u64 = 16;

/// The object that a breakpoint is for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Object {
    pub address: u64,
    pub alignment: u64,
}

/// The value of a `self`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Receiver {
    pointer: u64,
    is_counted: bool,
}

impl Receiver {
    /// The `self` of a site's function in one frame, if the debug info locates it there.
    pub fn of(target: Target, code: &Code, site: &Site, frame: &Activation) -> Option<Receiver> {
        let inlining = code.catalog().inlining(site.function);
        let variables = target.variables(frame);
        let own = variables.iter().find(|it| it.name == "self" && it.inlining == inlining)?;
        // A closure that borrows `*self` describes the object, not a pointer to it.
        if let (true, Place::Memory(pointer)) = (site.is_closure, own.place)
            && !is_pointer(own.ty.layout().name)
        {
            return Some(Receiver { pointer, is_counted: false });
        }
        let (name, word) = (own.ty.layout().name, target.word(own)?);
        Some(match name.strip_prefix('&') {
            Some(referent) if is_counted(referent) => {
                Receiver { pointer: target.read_number(word, 8)?, is_counted: true }
            }
            _ => Receiver { pointer: word, is_counted: is_counted(name) },
        })
    }

    pub fn is(self, object: Object) -> bool {
        let offset = if self.is_counted { COUNTS_SIZE.max(object.alignment) } else { 0 };
        self.pointer.wrapping_add(offset) == object.address
    }
}

/// The last identifier before a type's generic arguments.
fn head(type_name: &str) -> &str {
    let path = type_name.split('<').next().unwrap_or_default();
    path.rsplit([':', ' ', '&']).next().unwrap_or_default()
}

fn is_pointer(type_name: &str) -> bool {
    type_name.starts_with(['&', '*']) || matches!(head(type_name), "Arc" | "Rc" | "Box" | "Pin")
}

fn is_counted(type_name: &str) -> bool {
    matches!(head(type_name), "Arc" | "Rc")
}

/// Says why hits at `sites` cannot be told apart by an object of this type, if they cannot.
pub(super) fn check(code: &Code, sites: &Sites, type_name: &str) -> Result<(), String> {
    if is_pointer(type_name) || type_name.starts_with("weaver_fixture::") {
        return Err(format!(
            "`on` was given a reference to a `{type_name}`, which is a pointer and never `self`. \
             Give it the object, as in `&*pointer`"
        ));
    }
    let catalog = code.catalog();
    for site in sites.sites.iter().filter(|site| !site.is_closure) {
        let function = &site.family;
        let Some(receiver) = catalog.receiver(site.function) else {
            if sites
                .sites
                .iter()
                .any(|it| it.family == *function && catalog.receiver(it.function).is_some())
            {
                // Whether this copy matters is known only if a thread comes to it.
                continue;
            }
            return Err(format!(
                "`{function}` has no `self` in the debug info, so a breakpoint there cannot be for \
                 one object. If it is a method, build with `debug = true` and `opt-level = 0`"
            ));
        };
        let own_type = receiver.type_of().and_then(|it| it.name());
        if own_type.is_some_and(|it| !is_pointer(it)) {
            return Err(format!(
                "`{function}` takes `self` by value, so it is on no object that stays put"
            ));
        }
    }
    Ok(())
}

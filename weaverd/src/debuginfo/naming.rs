//! Names an address: a static, or a field reached from the variables of stopped frames.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::{Activation, Field, Layout, Place, Shape, Target, Type, demangle};

/// How many parts of objects one search looks at.
const BUDGET: usize = 4000;
/// How many elements of one array are searched for pointers.
const ELEMENTS: u64 = 16;
/// Bounds the nesting of fields, which a damaged file can make circular.
const MAX_NESTING: usize = 48;

/// What an `AtomicBool` holds, though its field is a `u8`.
static BOOL: Layout =
    Layout { name: "bool", size: 1, is_runtime: true, shape: Shape::Scalar(gimli::DW_ATE_boolean) };

/// What is at an address.
#[derive(Clone)]
pub struct Named {
    /// Such as `COUNTER`, `Account.balance` or `flags[2]`.
    pub name: String,
    /// The scalar or pointer that starts there, if the types say.
    pub layout: Option<&'static Layout>,
    /// Whether the name is the program's own, rather than that of a part of std.
    pub is_own: bool,
}

/// One link in the path from a variable to an address.
#[derive(Clone, Copy)]
enum Link {
    Variable { name: &'static str, is_own: bool },
    Field { owner: &'static Layout, name: &'static str },
    Index(u64),
    Pointer,
}

/// `count` values of one type in a row.
struct Object {
    address: u64,
    ty: Type,
    count: Option<u64>,
    path: Vec<Link>,
}

struct Walk<'a> {
    target: Target<'a>,
    goal: u64,
    queue: VecDeque<Object>,
    seen: FxHashSet<(u64, u64)>,
    budget: usize,
}

impl Target<'_> {
    /// Names `address` as the thread with this stack would know it.
    pub fn name(&self, address: u64, stack: &[Activation]) -> Option<Named> {
        if let Some(named) = self.name_static(address) {
            return Some(named);
        }
        let (mut own, mut runtime) = (Vec::new(), Vec::new());
        for activation in stack {
            let frames = self.frames(activation.site());
            for variable in self.variables(activation).into_iter().rev() {
                let frame = frames.iter().rev().nth(variable.inlining);
                let is_own = frame.is_some_and(|frame| !frame.is_runtime());
                let path = vec![Link::Variable { name: variable.name, is_own }];
                let (address, ty) = match (variable.place, &variable.ty.layout().shape) {
                    (Place::Memory(address), _) => (address, variable.ty),
                    (Place::Value(address), Shape::Pointer(pointee)) => (address, *pointee),
                    _ => continue,
                };
                let roots = if is_own { &mut own } else { &mut runtime };
                roots.push(Object { address, ty, count: None, path });
            }
        }
        // std's outer frames know more than its inner ones: a `Mutex`, not a `*mut u32`.
        runtime.reverse();
        self.walk(address, own).or_else(|| self.walk(address, runtime))
    }

    fn name_static(&self, address: u64) -> Option<Named> {
        let (file, at) = self.locate(address)?;
        let symbol = file.symbol_at(at).filter(|symbol| !symbol.is_function)?;
        let full = demangle(symbol.mangled);
        let is_own = !file.is_system() && !super::names::is_runtime_path(&full);
        // LLVM splits a static into `NAME.0`, and GCC numbers a local one.
        let last = full.rsplit("::").next().unwrap_or(&full);
        let mut name = last.split('.').next().unwrap_or(last).to_owned();

        let offset = at.0 - symbol.address.0;
        let typed = is_own.then(|| file.static_type(symbol.address)).flatten();
        let object =
            typed.map(|ty| Object { address: address - offset, ty, count: None, path: vec![] });
        let Some((path, layout)) = object.and_then(|object| self.search(address, vec![object]))
        else {
            name.extend((offset > 0).then(|| format!("+{offset}")));
            return Some(Named { name, layout: None, is_own });
        };
        name.extend(meaningful(&path).iter().map(spell));
        name += &runtime_part(&path);
        Some(Named { name, layout, is_own })
    }

    fn walk(&self, goal: u64, roots: Vec<Object>) -> Option<Named> {
        let (path, layout) = self.search(goal, roots)?;
        let (mut name, is_own) = describe(&path, layout)?;
        name += &runtime_part(&path);
        Some(Named { name, layout, is_own })
    }

    /// Searches breadth first. A path through one of the program's own types beats a shorter one.
    fn search(
        &self,
        goal: u64,
        roots: Vec<Object>,
    ) -> Option<(Vec<Link>, Option<&'static Layout>)> {
        let seen = FxHashSet::default();
        let mut walk = Walk { target: *self, goal, queue: roots.into(), seen, budget: BUDGET };
        let mut best: Option<(Vec<Link>, _)> = None;
        while let Some(Object { address, ty, count, mut path }) = walk.queue.pop_front() {
            let found = match count {
                Some(count) => walk.elements(address, ty, count, &mut path),
                None => walk.visit(address, ty, &mut path),
            };
            let Some(layout) = found else { continue };
            let layout = if path.iter().any(is_atomic_bool) { Some(&BOOL) } else { layout };
            if path.iter().any(is_telling_field) {
                return Some((path, layout));
            }

            if best.as_ref().is_none_or(|(best, _)| merit(best) < merit(&path)) {
                best = Some((path, layout));
            }
        }
        best
    }
}

/// The goal was reached; it holds the scalar there, if one starts there.
type Found = Option<Option<&'static Layout>>;

impl Walk<'_> {
    /// Looks for the goal in one value, leaving the way to it in `path`. Queues what it points to.
    fn visit(&mut self, address: u64, ty: Type, path: &mut Vec<Link>) -> Found {
        self.budget = self.budget.checked_sub(1).filter(|_| path.len() < MAX_NESTING)?;
        let (layout, depth) = (ty.layout(), path.len());
        let inside = self.goal.wrapping_sub(address) < layout.size;
        let found = match &layout.shape {
            Shape::Pointer(pointee) if !inside => {
                self.follow(self.target.read_number(address, 8)?, *pointee, None, path);
                None
            }
            Shape::Array(element, count) => self.elements(address, *element, *count, path),
            Shape::Struct(fields, argument) => {
                self.follow_sequence(address, layout, fields, *argument, path);
                fields.iter().find_map(|field| self.field(address, layout, field, path))
            }
            Shape::Variants(tag, variants) => {
                let read = |tag: &Field| {
                    self.target.read_number(address.wrapping_add(tag.offset), tag.ty.layout().size)
                };
                let value = tag.as_ref().and_then(read);
                let with = |value| variants.iter().find(|(wanted, _)| *wanted == value);
                let payload = with(value).or_else(|| with(None)).map(|(_, payload)| *payload);
                let found = payload.and_then(|payload| self.field(address, layout, &payload, path));
                // A tag of its own belongs to the enum, and to no field of the variant.
                let is_tag = tag.is_some_and(|tag| address.wrapping_add(tag.offset) == self.goal);
                if is_tag && found.flatten().is_none() {
                    path.truncate(depth);
                    return Some(Some(layout));
                }
                found
            }
            _ => return inside.then_some((address == self.goal).then_some(layout)),
        };
        found.or(inside.then_some(None))
    }

    fn field(
        &mut self,
        base: u64,
        owner: &'static Layout,
        field: &Field,
        path: &mut Vec<Link>,
    ) -> Found {
        let link = Link::Field { owner, name: field.name };
        self.descend(base.wrapping_add(field.offset), field.ty, link, path)
    }

    fn elements(&mut self, address: u64, ty: Type, count: u64, path: &mut Vec<Link>) -> Found {
        let layout = ty.layout();
        let index = self.goal.wrapping_sub(address).checked_div(layout.size)?;
        let indices = match layout.shape {
            _ if index < count => index..index + 1,
            Shape::Scalar(_) => return None,
            _ => 0..count.min(ELEMENTS),
        };
        indices.into_iter().find_map(|index| {
            let element = address.wrapping_add(index.wrapping_mul(layout.size));
            self.descend(element, ty, Link::Index(index), path)
        })
    }

    fn descend(&mut self, address: u64, ty: Type, link: Link, path: &mut Vec<Link>) -> Found {
        path.push(link);
        let found = self.visit(address, ty, path);
        if found.is_none() {
            path.pop();
        }
        found
    }

    /// Queues the elements of a `Vec` or a slice, whose types do not describe them.
    fn follow_sequence(
        &mut self,
        address: u64,
        layout: &Layout,
        fields: &[Field],
        argument: Option<Type>,
        path: &[Link],
    ) -> Option<()> {
        let named = |name| fields.iter().find(|field| field.name == name);
        let (start, length) = match (named("buf"), named("data_ptr")) {
            (Some(buffer), _) if layout.is_runtime && layout.base_name() == "Vec" => {
                (buffer, named("len")?)
            }
            (_, Some(pointer)) if layout.is_runtime => (pointer, named("length")?),
            _ => return None,
        };
        let (offset, pointee) = first_pointer(start.ty, 0)?;
        let read = |offset| self.target.read_number(address.wrapping_add(offset), 8);
        let (start, length) = (read(start.offset.wrapping_add(offset))?, read(length.offset)?);
        // One more, because `push` writes an element before it counts it.
        let length = length.saturating_add(argument.is_some().into());
        self.follow(start, argument.unwrap_or(pointee), Some(length), path);
        Some(())
    }

    fn follow(&mut self, address: u64, ty: Type, count: Option<u64>, path: &[Link]) {
        let extent = ty.layout().size.saturating_mul(count.unwrap_or(1));
        // An uninitialised length must not claim the whole address space.
        let plausible = address >= 4096 && (1..1 << 32).contains(&extent);
        if plausible && self.seen.insert((address, extent)) {
            let path = path.iter().copied().chain([Link::Pointer]).collect();
            self.queue.push_back(Object { address, ty, count, path });
        }
    }
}

/// The offset and target of the first pointer among a type's fields.
fn first_pointer(ty: Type, depth: usize) -> Option<(u64, Type)> {
    match &ty.layout().shape {
        Shape::Pointer(pointee) => Some((0, *pointee)),
        Shape::Struct(fields, _) if depth < 6 => fields.iter().take(3).find_map(|field| {
            let (offset, pointee) = first_pointer(field.ty, depth + 1)?;
            Some((field.offset.wrapping_add(offset), pointee))
        }),
        _ => None,
    }
}

/// Whether a link is a field of a struct that the program or one of its crates declares,
/// other than a lock or a guard.
fn is_own_field(link: &Link) -> bool {
    matches!(link, Link::Field { owner, name } if !owner.is_runtime
        && !["Mutex", "Lock", "Guard", "Condvar", "UnsafeCell"].iter().any(|kind| owner.base_name().ends_with(kind))
        && !name.is_empty()
        && !owner.name.is_empty()
        && !owner.name.starts_with('{')
        && matches!(owner.shape, Shape::Struct(..)))
}

/// How good a name a path makes. A guard or `self` says less than the variable that owns a lock.
fn merit(path: &[Link]) -> (usize, bool) {
    let is_indirect = |link: &Link| match link {
        Link::Field { owner, .. } => owner.base_name().ends_with("Guard"),
        Link::Variable { name, .. } => *name == "self",
        _ => false,
    };
    (path.iter().filter(|link| is_own_field(link)).count(), !path.iter().any(is_indirect))
}

fn is_atomic_bool(link: &Link) -> bool {
    matches!(link, Link::Field { owner, .. } if matches!(owner.name, "AtomicBool" | "Atomic<bool>"))
}

/// Whether it is also one of several, rather than the inside of a wrapper.
fn is_telling_field(link: &Link) -> bool {
    is_own_field(link) && matches!(link, Link::Field { owner, .. } if has_several_parts(owner))
}

fn has_several_parts(layout: &Layout) -> bool {
    matches!(&layout.shape, Shape::Struct(fields, _)
        if fields.iter().filter(|field| field.ty.layout().size > 0).count() > 1)
}

/// The links worth spelling out: indices and telling fields, or failing those the first wrapper's.
fn meaningful(path: &[Link]) -> Vec<Link> {
    let wrapper = path.iter().position(is_own_field).filter(|_| !path.iter().any(is_telling_field));
    let is_kept = |(at, link): &(usize, &Link)| {
        matches!(link, Link::Index(_)) || is_telling_field(link) || Some(*at) == wrapper
    };
    path.iter().enumerate().filter(is_kept).map(|(_, link)| *link).collect()
}

/// The part of one of std's types that a path ends in, such as a `Vec`'s `.len`, unless that is
/// just the value that the type wraps.
fn runtime_part(path: &[Link]) -> String {
    const WRAPPED: [&str; 9] =
        ["raw", "inner_lock", "data", "inner", "value", "ptr", "lock", "data_ptr", "state"];
    let is_part = |link: &&Link| match link {
        Link::Field { owner, name } => {
            let is_private = name.starts_with('_') && !owner.name.starts_with('(');
            let is_hidden = is_private
                || WRAPPED.contains(name)
                || owner.name.starts_with('{')
                || owner.base_name().ends_with("Guard");
            has_several_parts(owner) && !is_hidden
        }
        _ => false,
    };
    let named = path.iter().rposition(|link| is_own_field(link) || matches!(link, Link::Index(_)));
    let parts: Vec<_> = path[named.map_or(0, |at| at + 1)..].iter().filter(is_part).collect();
    parts[parts.len().saturating_sub(2)..].iter().copied().map(spell).collect()
}

fn spell(link: &Link) -> String {
    match link {
        Link::Field { name, .. } => format!(".{}", name.strip_prefix("__").unwrap_or(name)),
        Link::Index(index) => format!("[{index}]"),
        Link::Variable { .. } | Link::Pointer => String::new(),
    }
}

/// The name for a path, and whether it is the program's own.
fn describe(path: &[Link], scalar: Option<&Layout>) -> Option<(String, bool)> {
    // `Type.field`, from the last object on the path that has a field of the program's own.
    if let Some(last) =
        path.iter().rposition(is_telling_field).or(path.iter().position(is_own_field))
    {
        let object = path[..last].iter().rposition(|link| matches!(link, Link::Pointer));
        let links = meaningful(&path[object.unwrap_or(0)..]);
        let first = (0..links.len()).rev().filter(|at| is_own_field(&links[*at])).take(2).last()?;
        let Link::Field { owner, .. } = links[first] else { return None };
        let fields: String = links[first..].iter().map(spell).collect();
        return Some((format!("{}{fields}", owner.base_name()), true));
    }
    // A variable, or what a closure captured.
    let variable = path.iter().enumerate().rev().find_map(|(at, link)| match link {
        Link::Variable { name: "self", .. } => None,
        Link::Variable { name, is_own: true } => Some((at, *name)),
        Link::Field { owner, name } if owner.name.starts_with('{') && !owner.is_runtime => {
            Some((at, name.trim_start_matches("_ref__")))
        }
        _ => None,
    });
    if let Some((at, name)) = variable {
        let indices: String = meaningful(&path[at..]).iter().map(spell).collect();
        return Some((format!("{name}{indices}"), true));
    }
    let object = path.iter().rposition(|link| matches!(link, Link::Pointer)).unwrap_or(0);
    let outermost = path[object..].iter().find_map(|link| match link {
        Link::Field { owner, .. } if !matches!(owner.base_name(), "ArcInner" | "UnsafeCell") => {
            Some(owner.base_name())
        }
        _ => None,
    });
    let is_own = matches!(path.first(), Some(Link::Variable { is_own: true, .. }));
    Some((outermost.or(scalar.map(Layout::base_name))?.to_owned(), is_own))
}

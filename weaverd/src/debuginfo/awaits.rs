//! Reads a suspended future: its chain of `.await`s, what it waits for and what it holds.
//!
//! rustc describes the state of an `async fn` as an enum. Each variant has the line of an `.await`,
//! the locals that live across it, and the awaited future as `__awaitee`.

use std::ops::Range;

pub use super::futures::Value;
use super::positions::line_table;
use super::{Die, Field, Frame, Location, Shape, Target, Type};
use crate::semantics::executors::POLL_SLOT;

/// Bounds the walk of a large or damaged future.
const MOST_VALUES: usize = 20_000;
const MOST_DEPTH: usize = 96;
const MOST_ELEMENTS: u64 = 16;

/// What a future is waiting in.
#[derive(Clone, Default)]
pub struct Awaits {
    /// The `.await`s, outermost first. Where it awaits several futures, those of the first.
    pub chain: Vec<Frame>,
    /// The path of the innermost future's type.
    pub leaf: Option<String>,
    /// What the innermost futures refer to.
    pub objects: Vec<Range<u64>>,
    /// What its guards and permits refer to.
    pub held: Vec<Range<u64>>,
    /// The futures that it has started and keeps in locals, but is not awaiting.
    pub set_aside: Vec<Awaits>,
}

struct Walk<'a> {
    target: Target<'a>,
    budget: usize,
    /// The suspended functions that have been visited, by address and type name.
    seen: Vec<(u64, *const super::Layout)>,
}

/// What a value is to the future that is being read.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Awaited,
    /// Awaited beside the future that the chain follows.
    Beside,
    Local,
}

impl Target<'_> {
    /// What the future in or behind `value` waits in. Its chain is empty if it is not suspended.
    pub fn awaits(&self, value: Value) -> Awaits {
        let mut awaits = Awaits::default();
        let mut walk = Walk { target: *self, budget: MOST_VALUES, seen: Vec::new() };
        walk.visit(value, Part::Awaited, MOST_DEPTH, &mut awaits);
        awaits
    }
}

impl Value {
    /// The outermost `async` function or block in its type, wrapped or not, with its first line.
    pub fn async_function(self, is_wanted: &dyn Fn(&Frame) -> bool) -> Option<Frame> {
        let mut level = vec![self.ty];
        for _ in 0..MOST_ELEMENTS {
            let functions = level.iter().filter(|ty| is_async(**ty));
            if let Some(frame) = functions.map(|ty| frame(*ty, Some(0))).find(|it| is_wanted(it)) {
                return Some(frame);
            }
            level = level.into_iter().flat_map(parts).take(MOST_DEPTH).collect();
        }
        None
    }
}

impl Walk<'_> {
    fn visit(&mut self, value: Value, part: Part, depth: usize, awaits: &mut Awaits) {
        let (Some(depth), Some(budget)) = (depth.checked_sub(1), self.budget.checked_sub(1)) else {
            return;
        };
        self.budget = budget;
        let layout = value.ty.layout();
        let inner = |field: &Field| Value { ty: field.ty, address: value.address + field.offset };
        match &layout.shape {
            Shape::Variants(tag, variants) => {
                let read = |tag: &Field| self.target.read_number(inner(tag).address, size(tag.ty));
                let state = tag.as_ref().and_then(read);
                let variant = |wanted| variants.iter().find(|(value, _)| *value == wanted);
                let Some((_, payload)) = variant(state).or_else(|| variant(None)) else { return };
                if !is_async(value.ty) {
                    self.visit(inner(payload), part, depth, awaits);
                } else if payload.ty.layout().name.starts_with("Suspend") {
                    self.suspended(value, inner(payload), state, part, depth, awaits);
                }
            }
            Shape::Struct(fields, _) if layout.name.contains("dyn ") && fields.len() == 2 => {
                if let Some(future) = self.behind_trait_object(value) {
                    self.visit(future, part, depth, awaits);
                }
            }
            Shape::Struct(..)
                if ["Guard", "Permit"].iter().any(|end| layout.base_name().ends_with(end)) =>
            {
                self.referents(value, depth, &mut awaits.held);
            }
            Shape::Struct(fields, _) => {
                let (mut part, len) = (part, awaits.chain.len());
                for field in fields {
                    self.visit(inner(field), part, depth, awaits);
                    if part == Part::Awaited && awaits.chain.len() > len {
                        part = Part::Beside;
                    }
                }
            }
            Shape::Array(ty, len) if !matches!(ty.layout().shape, Shape::Scalar(_)) => {
                for index in 0..MOST_ELEMENTS.min(*len) {
                    let element = Value { ty: *ty, address: value.address + index * size(*ty) };
                    let part = if index > 0 && part == Part::Awaited { Part::Beside } else { part };
                    self.visit(element, part, depth, awaits);
                }
            }
            // Only these own what they point to.
            Shape::Pointer(ty) if layout.name.starts_with("&mut ") || is_box(layout.name) => {
                if let Some(address) = self.target.read_number(value.address, 8) {
                    self.visit(Value { ty: *ty, address }, part, depth, awaits);
                }
            }
            _ => {}
        }
    }

    /// Visits an `async` function that is suspended with these `locals`.
    fn suspended(
        &mut self,
        function: Value,
        locals: Value,
        state: Option<u64>,
        part: Part,
        depth: usize,
        awaits: &mut Awaits,
    ) {
        let identity = (function.address, std::ptr::from_ref(function.ty.layout()));
        if self.seen.contains(&identity) {
            return;
        }
        if part == Part::Local {
            let mut aside = Awaits::default();
            self.suspended(function, locals, state, Part::Awaited, depth, &mut aside);
            awaits.held.append(&mut aside.held);
            return awaits.set_aside.push(aside);
        }
        self.seen.push(identity);
        if part == Part::Awaited {
            awaits.chain.push(frame(function.ty, state));
        }
        let visited = self.seen.len();
        if let Some(awaited) = locals.field("__awaitee") {
            self.visit(awaited, part, depth, awaits);
            if self.seen.len() == visited {
                self.referents(awaited, depth, &mut awaits.objects);
                if part == Part::Awaited {
                    awaits.leaf = Some(path(awaited.ty));
                }
            }
        }
        let Shape::Struct(fields, _) = &locals.ty.layout().shape else { return };
        for field in fields.iter().filter(|field| field.name != "__awaitee") {
            let local = Value { ty: field.ty, address: locals.address + field.offset };
            self.visit(local, Part::Local, depth, awaits);
        }
    }

    fn behind_trait_object(&self, object: Value) -> Option<Value> {
        let name = object.ty.layout().name;
        let word = |address| self.target.read_number(address, 8);
        let vtable = word(object.field("vtable").filter(|_| name.contains("::Future<"))?.address)?;
        self.target
            .future_polled_by(word(vtable + POLL_SLOT)?, word(object.field("pointer")?.address)?)
    }

    /// Adds the memory that the pointers in `value` lead to.
    fn referents(&self, value: Value, depth: usize, found: &mut Vec<Range<u64>>) {
        let Some(depth) = depth.checked_sub(1) else { return };
        let inner = |field: &Field| Value { ty: field.ty, address: value.address + field.offset };
        match &value.ty.layout().shape {
            Shape::Pointer(ty) => {
                let address = self.target.read_number(value.address, 8).filter(|at| *at != 0);
                found.extend(address.map(|start| start..start.saturating_add(size(*ty))));
            }
            Shape::Struct(fields, _) if value.ty.layout().base_name() != "Waker" => {
                fields.iter().for_each(|field| self.referents(inner(field), depth, found));
            }
            Shape::Variants(Some(tag), variants) => {
                let state = self.target.read_number(inner(tag).address, size(tag.ty));
                let variant = |wanted| variants.iter().find(|(value, _)| *value == wanted);
                if let Some((_, payload)) = variant(state).or_else(|| variant(None)) {
                    self.referents(inner(payload), depth, found);
                }
            }
            _ => {}
        }
    }
}

fn size(ty: Type) -> u64 {
    ty.layout().size
}

fn is_box(name: &str) -> bool {
    name.starts_with("alloc::boxed::Box<")
}

fn is_async(ty: Type) -> bool {
    ty.layout().name.starts_with("{async_")
}

/// The types that a type is made of or points to.
fn parts(ty: Type) -> Vec<Type> {
    match &ty.layout().shape {
        Shape::Struct(fields, _) => fields.iter().map(|field| field.ty).collect(),
        Shape::Variants(_, variants) => variants.iter().take(1).map(|(_, it)| it.ty).collect(),
        Shape::Pointer(ty) => vec![*ty],
        _ => Vec::new(),
    }
}

/// The frame of an `async` function in one of its states. State 0 is at its first line.
fn frame(function: Type, state: Option<u64>) -> Frame {
    let location = || {
        let is_part = |die: &Die| die.tag() == gimli::DW_TAG_variant_part;
        let mut variants = function.die()?.children().find(is_part)?.children();
        let variant = variants.find(|die| die.number(gimli::DW_AT_discr_value) == state)?;
        let member = variant.children().next()?;
        let file = line_table::file_index(&member, gimli::DW_AT_decl_file)?;
        let line = member.number(gimli::DW_AT_decl_line)? as u32;
        Some(Location { file: line_table::path(member.owner(), file)?, line })
    };
    Frame { function: Some(path(function)), location: location(), system: false }
}

/// The path of a type, without its generic arguments.
fn path(ty: Type) -> String {
    let mut segments = Vec::new();
    if let Some(die) = ty.die() {
        let offset = die.entry().offset();
        let mut scope = die.owner().root();
        while let Some(outer) = scope {
            let before = outer.children().take_while(|child| child.entry().offset() <= offset);
            scope = before.last().filter(|child| child.entry().offset() < offset);
            segments.extend(scope.as_ref().and_then(Die::name));
        }
    }
    segments.extend(ty.layout().name.split('<').next());
    segments.join("::")
}

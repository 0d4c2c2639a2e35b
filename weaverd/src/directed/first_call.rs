//! Tells which of a thread's stops belong to its first call into the types under test.

use super::watch::Point;
use crate::debuginfo::positions::Site;

/// Methods that only lead to the call that the user means, often without being written.
const ACCESSORS: [&str; 5] = ["::deref", "::deref_mut", "::clone", "::as_ref", "::borrow"];

/// How far a thread is through that call.
#[derive(Clone, Debug, Default)]
pub(super) struct FirstCall {
    function: Option<String>,
    /// How many calls of the function the thread is in.
    depth: u32,
    has_returned: bool,
}

impl FirstCall {
    /// Follows the thread to a point, and says whether that belongs to the call.
    pub fn follow(&mut self, site: &Site, point: Point) -> bool {
        let point = Some(point).filter(|_| !site.is_closure);
        if point == Some(Point::Start) {
            self.function.get_or_insert_with(|| site.family.clone());
        }
        match &self.function {
            // Only a closure comes before any start, as when its maker left no instructions.
            None => return true,
            Some(function) if *function != site.family => return false,
            Some(_) => {}
        }
        // A future, iterator or closure that the call returned does its work afterwards.
        let belongs = !self.has_returned || (site.is_closure && self.depth == 0);
        match point {
            Some(Point::Start) => self.depth += 1,
            Some(Point::End) => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.has_returned |= self.depth == 0;
        if self.has_returned && ACCESSORS.iter().any(|name| site.family.ends_with(name)) {
            *self = FirstCall::default();
        }
        belongs
    }
}

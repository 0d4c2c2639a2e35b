//! The checker: every sequential order of a scenario, and whether one explains a history.
//!
//! The orders are run once, before the search, and kept as a tree of results. An execution then
//! only walks the tree, which needs no reference and little time.

use super::scenario::{Call, Scenario};

/// What an execution's calls returned, in the shape of its scenario.
#[derive(Debug)]
pub(super) struct History<V> {
    pub before: Vec<V>,
    pub threads: Vec<Vec<Event<V>>>,
    pub after: Vec<V>,
}

/// One racing call.
#[derive(Debug)]
pub(super) struct Event<V> {
    /// For each thread, how many of its calls had returned when this one began.
    pub follows: Vec<usize>,
    pub result: V,
}

/// A sequential implementation.
pub(super) trait Reference {
    type State;
    type Value;

    fn start(&self) -> Self::State;

    /// Makes the last call of `sequence` on the state that the others left. `None` if it blocks.
    fn apply(&self, state: &mut Self::State, sequence: &[Call]) -> Option<Self::Value>;
}

/// The results of every order in which no call blocks.
#[derive(Debug, PartialEq)]
pub(super) struct Orders<V> {
    before: Vec<V>,
    root: Node<V>,
    /// Whether some call blocks in some order, and so has to wait for another thread.
    pub waits: bool,
}

#[derive(Debug, PartialEq)]
enum Node<V> {
    /// The threads that can go next, each with its call's result.
    Racing(Vec<(usize, V, Node<V>)>),
    /// The results of the calls that run last.
    Done(Vec<V>),
}

impl<V: PartialEq> Orders<V> {
    /// Runs the orders. `None` if one of them ends with every remaining call blocked, since
    /// threads that block for good in such a scenario may be right to.
    pub fn of<R: Reference<Value = V>>(scenario: &Scenario, reference: &R) -> Option<Self> {
        let done = vec![0; scenario.threads.len()];
        let mut walk = Walk { scenario, reference, sequence: Vec::new(), done, waits: false };
        let mut state = reference.start();
        let before = walk.apply_all(&mut state, &scenario.before)?;
        let root = walk.grow(state)?;
        Some(Orders { before, root, waits: walk.waits })
    }

    /// Whether some order gives these results and keeps every call after those that it followed.
    pub fn explain(&self, history: &History<V>) -> bool {
        self.before == history.before
            && self.root.explains(history, &mut vec![0; history.threads.len()])
    }
}

impl<V: PartialEq> Node<V> {
    fn explains(&self, history: &History<V>, done: &mut [usize]) -> bool {
        match self {
            Node::Done(after) => *after == history.after,
            Node::Racing(branches) => branches.iter().any(|(thread, result, rest)| {
                let event = &history.threads[*thread][done[*thread]];
                let too_early = event.follows.iter().zip(&*done).any(|(needed, had)| had < needed);
                if too_early || event.result != *result {
                    return false;
                }
                done[*thread] += 1;
                let explained = rest.explains(history, done);
                done[*thread] -= 1;
                explained
            }),
        }
    }
}

/// A depth-first walk over the orders.
struct Walk<'a, R> {
    scenario: &'a Scenario,
    reference: &'a R,
    sequence: Vec<Call>,
    done: Vec<usize>,
    waits: bool,
}

impl<R: Reference> Walk<'_, R> {
    fn grow(&mut self, mut state: R::State) -> Option<Node<R::Value>> {
        let (scenario, depth) = (self.scenario, self.sequence.len());
        if self.done.iter().sum::<usize>() == scenario.racing_calls() {
            return self.apply_all(&mut state, &scenario.after).map(Node::Done);
        }
        let mut unused = Some(state);
        let mut branches = Vec::new();
        for (thread, calls) in scenario.threads.iter().enumerate() {
            let Some(&call) = calls.get(self.done[thread]) else { continue };
            self.sequence.truncate(depth);
            let mut state = unused.take().or_else(|| self.rebuild())?;
            self.sequence.push(call);
            let Some(result) = self.reference.apply(&mut state, &self.sequence) else {
                self.waits = true;
                continue;
            };
            self.done[thread] += 1;
            branches.push((thread, result, self.grow(state)?));
            self.done[thread] -= 1;
        }
        (!branches.is_empty()).then_some(Node::Racing(branches))
    }

    /// States cannot be cloned, so each branch but the first makes its own.
    fn rebuild(&self) -> Option<R::State> {
        let mut state = self.reference.start();
        for length in 1..=self.sequence.len() {
            self.reference.apply(&mut state, &self.sequence[..length])?;
        }
        Some(state)
    }

    fn apply_all(&mut self, state: &mut R::State, calls: &[Call]) -> Option<Vec<R::Value>> {
        let results = calls.iter().map(|&call| {
            self.sequence.push(call);
            self.reference.apply(state, &self.sequence)
        });
        results.collect()
    }
}

#[cfg(test)]
mod tests;

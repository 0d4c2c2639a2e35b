//! A scenario: which calls run first, which race, and which run last.

/// One operation with one of its argument values, both by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    pub operation: usize,
    pub argument: usize,
}

/// What scenarios need to know of an operation.
#[derive(Clone, Debug)]
pub(super) struct Signature {
    /// How the call reads with each argument value.
    pub calls: Vec<String>,
    /// Operations with the same owner all belong to one of the racing threads.
    pub owner: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scenario {
    pub before: Vec<Call>,
    pub threads: Vec<Vec<Call>>,
    pub after: Vec<Call>,
}

impl Scenario {
    /// The one form of all scenarios that differ only in how their threads are listed.
    pub fn normalized(mut self) -> Scenario {
        self.threads.retain(|calls| !calls.is_empty());
        self.threads.sort();
        if self.threads.len() < 2 {
            self.before.extend(self.threads.drain(..).flatten().chain(self.after.drain(..)));
        }
        self
    }

    /// Its calls as reports show them: those before, those after, and then each thread's.
    pub fn spelled(&self, signatures: &[Signature]) -> Vec<Vec<String>> {
        let spell = |call: &Call| signatures[call.operation].calls[call.argument].clone();
        let parts = [&self.before, &self.after].into_iter().chain(&self.threads);
        parts.map(|calls| calls.iter().map(spell).collect()).collect()
    }

    /// The scenario that is spelled so, if these operations allow it.
    pub fn read(parts: &[Vec<String>], signatures: &[Signature]) -> Option<Scenario> {
        let call = |text: &String| {
            signatures.iter().enumerate().find_map(|(operation, signature)| {
                Some(Call {
                    operation,
                    argument: signature.calls.iter().position(|it| it == text)?,
                })
            })
        };
        let mut parts = parts.iter().map(|texts| texts.iter().map(call).collect::<Option<_>>());
        let (before, after) = (parts.next()??, parts.next()??);
        let scenario = Scenario { before, after, threads: parts.collect::<Option<_>>()? };
        scenario.respects_owners(signatures).then_some(scenario)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.before.iter().chain(self.threads.iter().flatten()).chain(&self.after)
    }

    fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.before.iter_mut().chain(self.threads.iter_mut().flatten()).chain(&mut self.after)
    }

    pub fn racing_calls(&self) -> usize {
        self.threads.iter().map(Vec::len).sum()
    }

    /// In how many orders the racing calls can run one at a time.
    pub fn orders(&self) -> usize {
        let ranks = self.threads.iter().flat_map(|calls| 1..=calls.len());
        ranks.zip(1usize..).fold(1, |orders, (rank, placed)| orders.saturating_mul(placed) / rank)
    }

    /// Whether no two threads call operations of the same owner.
    pub fn respects_owners(&self, signatures: &[Signature]) -> bool {
        let owners = |calls: &[Call]| -> Vec<&String> {
            calls.iter().filter_map(|call| signatures[call.operation].owner.as_ref()).collect()
        };
        self.threads.iter().enumerate().all(|(index, calls)| {
            let own = owners(calls);
            self.threads[..index].iter().flat_map(|other| owners(other)).all(|o| !own.contains(&o))
        })
    }

    /// The scenarios one step simpler than this, boldest first.
    pub fn simplifications(&self) -> Vec<Scenario> {
        let count = self.calls().count();
        let mut simpler: Vec<_> = (0..count).map(|index| self.without(&[index])).collect();
        // Some calls can go only together, such as a push and the pop that undoes it.
        simpler.extend((0..count).flat_map(|j| (0..j).map(move |i| self.without(&[i, j]))));

        let mut edit = |change: &dyn Fn(&mut Scenario)| {
            let mut scenario = self.clone();
            change(&mut scenario);
            simpler.push(scenario);
        };
        for from in 0..self.threads.len() {
            for to in (0..self.threads.len()).filter(|&to| to != from) {
                edit(&|s| {
                    let moved = std::mem::take(&mut s.threads[from]);
                    s.threads[to].extend(moved);
                });
            }
            edit(&|s| s.before.extend(s.threads[from].drain(..1)));
            edit(&|s| s.after.insert(0, s.threads[from].pop().expect("no thread is empty")));
        }
        for (index, call) in self.calls().enumerate() {
            // Calls that share a value may fail only while they share it.
            for argument in 0..call.argument.min(2) {
                edit(&|s| {
                    let sharing = s.calls_mut().filter(|other| other.argument == call.argument);
                    sharing.for_each(|other| other.argument = argument);
                });
                edit(&|s| s.calls_mut().nth(index).expect("it is there").argument = argument);
            }
        }

        let mut distinct = Vec::new();
        for scenario in simpler.into_iter().map(Scenario::normalized) {
            if scenario.calls().next().is_some() && !distinct.contains(&scenario) {
                distinct.push(scenario);
            }
        }
        distinct
    }

    fn without(&self, dropped: &[usize]) -> Scenario {
        let mut scenario = self.clone();
        let mut index = 0;
        let Scenario { before, threads, after } = &mut scenario;
        for calls in std::iter::once(before).chain(threads).chain([after]) {
            calls.retain(|_| {
                index += 1;
                !dropped.contains(&(index - 1))
            });
        }
        scenario
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(operations: &[usize]) -> Vec<Call> {
        operations.iter().map(|&operation| Call { operation, argument: operation }).collect()
    }

    #[test]
    fn orders_are_counted_exactly() {
        let threads = vec![calls(&[0, 0]); 3];
        assert_eq!(Scenario { threads, ..Scenario::default() }.orders(), 90);
    }

    #[test]
    fn every_simplification_is_smaller_so_shrinking_ends() {
        let size = |s: &Scenario| {
            let arguments: usize = s.calls().map(|call| call.argument).sum();
            (s.calls().count(), s.threads.len(), s.racing_calls(), arguments)
        };
        let threads = vec![calls(&[0, 3]), calls(&[1]), calls(&[2, 2])];
        let scenario = Scenario { before: calls(&[1]), threads, after: calls(&[3]) };
        let simpler = scenario.simplifications();
        assert!(simpler.iter().all(|simpler| size(simpler) < size(&scenario)));
        assert!(simpler.iter().any(|simpler| size(simpler).0 == 7 && simpler.threads.len() == 2));
    }
}

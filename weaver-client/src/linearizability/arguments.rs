//! The values that an operation is called with.

use std::fmt::Debug;
use std::ops::{Range, RangeInclusive};

/// How many values a range or a generator gives. Calls collide only if they share few values.
const VALUES: usize = 16;

/// A source of an operation's arguments.
///
/// It is `()` for none, a range, an array, a `Vec`, [`generate`], or a tuple of those.
pub trait Arguments {
    /// What the operation takes.
    type Item: Clone + Debug + Sync;

    /// The values, simplest first.
    fn values(self) -> Vec<Self::Item>;

    /// How a value reads after the operation's name.
    fn show(value: &Self::Item) -> String {
        format!("({value:?})")
    }
}

/// The arguments that `generator` makes from the numbers 0 to 15.
pub fn generate<A>(generator: impl FnMut(usize) -> A) -> Vec<A> {
    (0..VALUES).map(generator).collect()
}

impl Arguments for () {
    type Item = ();

    fn values(self) -> Vec<()> {
        vec![()]
    }

    fn show((): &()) -> String {
        "()".into()
    }
}

macro_rules! ranges {
    ($($range:ident),*) => {$(
        impl<A: Clone + Debug + Sync> Arguments for $range<A>
        where
            Self: Iterator<Item = A>,
        {
            type Item = A;

            fn values(self) -> Vec<A> {
                self.take(VALUES).collect()
            }
        }
    )*};
}

ranges!(Range, RangeInclusive);

impl<A: Clone + Debug + Sync> Arguments for Vec<A> {
    type Item = A;

    fn values(self) -> Vec<A> {
        self
    }
}

impl<A: Clone + Debug + Sync, const N: usize> Arguments for [A; N] {
    type Item = A;

    fn values(self) -> Vec<A> {
        self.into()
    }
}

impl<A: Arguments, B: Arguments> Arguments for (A, B) {
    type Item = (A::Item, B::Item);

    /// Every pair, with those made of early values first.
    fn values(self) -> Vec<Self::Item> {
        let (left, right) = (self.0.values(), self.1.values());
        let mut pairs: Vec<_> =
            (0..left.len()).flat_map(|i| (0..right.len()).map(move |j| (i, j))).collect();
        pairs.sort_by_key(|&(i, j)| i.max(j));
        pairs.into_iter().map(|(i, j)| (left[i].clone(), right[j].clone())).collect()
    }

    fn show(value: &Self::Item) -> String {
        format!("{value:?}")
    }
}

impl<A: Arguments, B: Arguments, C: Arguments> Arguments for (A, B, C) {
    type Item = (A::Item, B::Item, C::Item);

    fn values(self) -> Vec<Self::Item> {
        ((self.0, self.1), self.2).values().into_iter().map(|((a, b), c)| (a, b, c)).collect()
    }

    fn show(value: &Self::Item) -> String {
        format!("{value:?}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_range_gives_its_first_values() {
        assert_eq!((0..u64::MAX).values(), (0..16).collect::<Vec<_>>());
    }

    #[test]
    fn a_tuple_gives_every_combination_simplest_first() {
        let pairs = [(1, 'a'), (1, 'b'), (2, 'a'), (2, 'b'), (3, 'a'), (3, 'b')];
        assert_eq!((1..=3, ['a', 'b']).values(), pairs);
        assert_eq!((0..2, 0..3, 0..4).values().len(), 24);
    }
}

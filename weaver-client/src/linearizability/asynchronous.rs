//! Operations that are `async`, and their cancellation.
//!
//! A cancelled call is dropped where it suspends and then made again, as a `select!` in a loop
//! would. It must act as one call does, so the reference needs to know nothing of cancellation.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use super::operations::{Real, Value};
use super::scenario::Signature;
use super::{Against, Arguments, Itself, Linearizable};
use crate::asynchronous::{self, Cancellation, block_on};
use crate::session::unlogged;

/// Each way to cancel a call, with the words that follow the call in a scenario.
const CANCELLATIONS: [(Cancellation, &str); 3] = [
    (Cancellation { suspension: 1, after_wake: false }, "cancelled at its first wait"),
    (Cancellation { suspension: 1, after_wake: true }, "cancelled after its first wait"),
    (Cancellation { suspension: 2, after_wake: false }, "cancelled at its second wait"),
];

impl<'a, T: Send + Sync + 'a> Linearizable<'a, T, Itself> {
    /// Adds an `async` operation. Its thread polls it until it is ready, outside any runtime.
    #[track_caller]
    pub fn async_operation<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        mut self,
        name: &str,
        arguments: A,
        call: impl AsyncFn(&T, A::Item) -> R + Send + Sync + 'a,
    ) -> Self {
        self.add_async(name, arguments, call);
        self
    }
}

impl<'a, T: Send + Sync + 'a, M: 'static> Linearizable<'a, T, Against<M>> {
    /// Adds an `async` operation, and what it does to the model once it is ready.
    #[track_caller]
    pub fn async_operation<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        mut self,
        name: &str,
        arguments: A,
        call: impl AsyncFn(&T, A::Item) -> R + Send + Sync + 'a,
        model: impl Fn(&mut M, A::Item) -> R + 'a,
    ) -> Self {
        let values = self.add_async(name, arguments, call);
        self.add_model(values, model);
        self
    }
}

impl<'a, T: Send + Sync + 'a, Reference> Linearizable<'a, T, Reference> {
    /// Also checks that the `async` operation just added is cancel safe: dropping a call where it
    /// waits, and making it again, must act as one call does.
    #[track_caller]
    pub fn cancel_safe(mut self) -> Self {
        let operations = &mut self.operations;
        let forms = std::mem::take(&mut operations.cancelled);
        assert!(!forms.is_empty(), "`cancel_safe` goes once after an `async_operation`");
        let original = operations.real.len() - 1;
        for (form, (_, words)) in forms.into_iter().zip(CANCELLATIONS) {
            let Signature { calls, owner } = operations.signatures[original].clone();
            let calls = calls.iter().map(|call| format!("{call} {words}")).collect();
            operations.signatures.push(Signature { calls, owner });
            operations.real.push(form);
            operations.originals.push(original);
            operations.modelled.extend(operations.modelled.last().cloned());
        }
        self
    }

    #[track_caller]
    fn add_async<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        &mut self,
        name: &str,
        arguments: A,
        call: impl AsyncFn(&T, A::Item) -> R + Send + Sync + 'a,
    ) -> Vec<A::Item> {
        let call = Arc::new(call);
        let whole = call.clone();
        let values = self.add(name, arguments, move |state, value| block_on(whole(state, value)));
        let form = |(cancellation, _): (Cancellation, &str)| -> Real<'a, T> {
            let (values, call) = (values.clone(), call.clone());
            Box::new(move |state, index| {
                let start = || call(state, unlogged(|| &values[index]).clone());
                let first = asynchronous::run(pin!(start()), Some(cancellation));
                Value::new(first.unwrap_or_else(|| block_on(start())))
            })
        };
        self.operations.cancelled = CANCELLATIONS.map(form).into();
        values
    }
}

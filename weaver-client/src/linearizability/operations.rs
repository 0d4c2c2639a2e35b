//! A structure's operations, with the types of their arguments and results erased.

use std::any::Any;
use std::fmt::{self, Debug};
use std::rc::Rc;

use super::scenario::{Call, Scenario, Signature};

/// What a call returned.
pub(super) struct Value(Box<dyn Comparable>);

trait Comparable: Any + Debug + Send {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<R: PartialEq + Debug + Send + 'static> Comparable for R {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Value {
    pub fn new(value: impl PartialEq + Debug + Send + 'static) -> Value {
        crate::session::unlogged(|| Value(Box::new(value)))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        (*self.0).equals(&*other.0)
    }
}

impl Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Calls an operation with the argument at an index.
pub(super) type Real<'a, T> = Box<dyn Fn(&T, usize) -> Value + Sync + 'a>;
type Modelled<'a> = Rc<dyn Fn(&mut dyn Any, usize) -> Value + 'a>;
type NewModel<'a> = Box<dyn Fn() -> Box<dyn Any> + 'a>;

/// The lists are indexed by operation.
pub(super) struct Operations<'a, T> {
    pub new: Box<dyn Fn() -> T + 'a>,
    pub new_model: Option<NewModel<'a>>,
    pub signatures: Vec<Signature>,
    pub real: Vec<Real<'a, T>>,
    pub modelled: Vec<Modelled<'a>>,
    /// The operation that each is a cancelled form of, or else itself.
    pub originals: Vec<usize>,
    /// The cancelled forms of the last operation, until they are asked for.
    pub cancelled: Vec<Real<'a, T>>,
}

impl<'a, T> Operations<'a, T> {
    pub fn new(new: Box<dyn Fn() -> T + 'a>, new_model: Option<NewModel<'a>>) -> Self {
        let (signatures, real, modelled, originals, cancelled) = Default::default();
        Operations { new, new_model, signatures, real, modelled, originals, cancelled }
    }

    pub fn call(&self, state: &T, call: Call) -> Value {
        self.real[call.operation](state, call.argument)
    }

    /// How a call reads, such as `insert(1, 2)`.
    pub fn text(&self, call: Call) -> &str {
        &self.signatures[call.operation].calls[call.argument]
    }

    /// The call that reads like this.
    pub fn find(&self, text: &str) -> Option<Call> {
        self.signatures.iter().enumerate().find_map(|(operation, signature)| {
            let argument = signature.calls.iter().position(|call| call == text)?;
            Some(Call { operation, argument })
        })
    }

    /// The method call that asks for this scenario.
    pub fn source(&self, scenario: &Scenario) -> String {
        let slice = |calls: &Vec<Call>| {
            format!("&{:?}", calls.iter().map(|&call| self.text(call)).collect::<Vec<_>>())
        };
        let threads = scenario.threads.iter().map(slice).collect::<Vec<_>>().join(", ");
        format!(".scenario({}, &[{threads}], {})", slice(&scenario.before), slice(&scenario.after))
    }

    /// A line for each part of a scenario. `remarks` holds text to follow each call, in order.
    pub fn table(&self, scenario: &Scenario, mut remarks: impl Iterator<Item = String>) -> String {
        let threads = scenario.threads.iter().zip(1..).map(|(t, n)| (format!("thread {n}:"), t));
        let parts = [("before:".to_owned(), &scenario.before)].into_iter().chain(threads);
        let mut table = String::new();
        for (label, calls) in parts.chain([("after:".to_owned(), &scenario.after)]) {
            let show = |&call| format!("{}{}", self.text(call), remarks.next().unwrap_or_default());
            let calls: Vec<_> = calls.iter().map(show).collect();
            if !calls.is_empty() {
                table += &format!("{label:9} {}\n", calls.join(";  "));
            }
        }
        table
    }
}

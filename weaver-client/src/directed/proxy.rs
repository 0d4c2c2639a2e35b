//! Runs code around each call through a trait, and stops a thread that way.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::{Checkpoint, Stop, ThreadRef};

/// Code that runs around each call through an [`Intercepted`].
pub trait Interceptor: Send + Sync {
    /// Must call `proceed`, which makes the real call, exactly once.
    fn around(&self, method: &'static str, proceed: &mut dyn FnMut());

    /// Runs at the first poll of an `async` method. By default it is `around`, with nothing inside.
    fn starting(&self, method: &'static str) {
        self.around(method, &mut || ());
    }

    /// Runs when an `async` method has completed.
    fn completed(&self, _method: &'static str) {}

    /// Is shown the names of the trait's methods before each call.
    #[doc(hidden)]
    fn check(&self, _methods: &[&str]) {}
}

/// Forwards the calls of each trait marked [`#[weaver::proxy]`](macro@crate::proxy) to a target.
pub struct Intercepted<T: ?Sized> {
    target: Arc<T>,
    interceptor: Arc<dyn Interceptor>,
}

impl<T: ?Sized> Intercepted<T> {
    /// Puts `interceptor` around the calls to `target`.
    pub fn new(target: Arc<T>, interceptor: Arc<dyn Interceptor>) -> Self {
        Intercepted { target, interceptor }
    }

    // These two would hide a trait's methods of the same names.
    #[doc(hidden)]
    pub fn weaver_call(&self, methods: &[&str], method: &'static str) -> PendingCall<'_, &T> {
        self.interceptor.check(methods);
        PendingCall { interceptor: &*self.interceptor, method, target: &self.target }
    }

    #[doc(hidden)]
    pub fn weaver_call_mut(
        &mut self,
        methods: &[&str],
        method: &'static str,
    ) -> PendingCall<'_, &mut T> {
        self.interceptor.check(methods);
        let Some(target) = Arc::get_mut(&mut self.target) else {
            panic!("`{method}` takes `&mut self`, so the proxy must be its target's only owner");
        };
        PendingCall { interceptor: &*self.interceptor, method, target }
    }
}

/// A call that has yet to be passed on to its target.
pub struct PendingCall<'a, Target> {
    interceptor: &'a dyn Interceptor,
    method: &'static str,
    target: Target,
}

impl<Target> PendingCall<'_, Target> {
    pub fn forward<R>(self, call: impl FnOnce(Target) -> R) -> R {
        let PendingCall { interceptor, method, target } = self;
        let (mut call, mut result) = (Some(|| call(target)), None);
        interceptor.around(method, &mut || match call.take() {
            Some(call) => result = Some(call()),
            None => panic!("an interceptor of `{method}` proceeded twice"),
        });
        result.unwrap_or_else(|| panic!("an interceptor of `{method}` did not proceed"))
    }

    pub async fn forward_async<F: Future>(self, call: impl FnOnce(Target) -> F) -> F::Output {
        self.interceptor.starting(self.method);
        let result = call(self.target).await;
        self.interceptor.completed(self.method);
        result
    }
}

impl<T: ?Sized> Clone for Intercepted<T> {
    fn clone(&self) -> Self {
        Intercepted::new(self.target.clone(), self.interceptor.clone())
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Intercepted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

/// Stops a thread before or after one method of a trait, and forwards every call.
///
/// It derefs to its [`Checkpoint`]. Clones are handles on the same one.
#[derive(Clone, Debug)]
pub struct BlockingProxy {
    checkpoint: Checkpoint,
    method: String,
    after: bool,
}

impl BlockingProxy {
    /// Stops before `method`, which is a name or a path from [`function!`](crate::function).
    pub fn before(method: &str) -> Self {
        Self::new(method, false)
    }

    /// Stops after `method` returns. A call that panics does not stop.
    pub fn after(method: &str) -> Self {
        Self::new(method, true)
    }

    fn new(path: &str, after: bool) -> Self {
        let method = path.rsplit_once("::").map_or(path, |(_, method)| method);
        let side = if after { "after" } else { "before" };
        let checkpoint = Checkpoint::new(format!("the proxy {side} `{method}`"));
        BlockingProxy { checkpoint, method: method.into(), after }
    }

    /// Stops only `thread`.
    pub fn thread(self, thread: &impl ThreadRef) -> Self {
        self.rebind(thread);
        self
    }

    /// The object to give to the code under test in place of `target`.
    pub fn wrap<T: ?Sized>(&self, target: Arc<T>) -> Intercepted<T> {
        Intercepted::new(target, Arc::new(self.clone()))
    }
}

impl Interceptor for BlockingProxy {
    fn around(&self, method: &'static str, proceed: &mut dyn FnMut()) {
        self.starting(method);
        proceed();
        self.completed(method);
    }

    fn starting(&self, method: &'static str) {
        if method == self.method && !self.after {
            self.pass();
        }
    }

    fn completed(&self, method: &'static str) {
        if method == self.method && self.after {
            self.pass();
        }
    }

    fn check(&self, methods: &[&str]) {
        assert!(
            methods.contains(&self.method.as_str()),
            "the proxy's trait has no method `{}`; it has {}",
            self.method,
            methods.join(", ")
        );
    }
}

impl Deref for BlockingProxy {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.checkpoint
    }
}

impl Stop for BlockingProxy {
    fn hand_over(&self) -> u32 {
        self.checkpoint.hand_over()
    }
}

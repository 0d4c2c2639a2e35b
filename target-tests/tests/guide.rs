//! Every example in Thread Weaver's guide. Each fails on the buggy subject and passes on its twin.

use std::sync::Arc;
use std::thread;

use target_tests::guide::{
    FakeDatabase, LockedList, MyList, NameManager, Player, UniqueList, UserCache, UserDatabase,
    UserManager,
};
use weaver::{
    BlockingAnswer, BlockingProxy, Breakpoint, CodePosition, Role, RunResult, Status, Sweep,
    SweepOptions, TestThread, function, position, type_names,
};

/// Lets one test body serve both lists.
trait List: Default + Send + Sync {
    const PUT: &str;
    fn put(&self, item: &str) -> bool;
    fn gap() -> CodePosition;
    fn assert_holds(&self, items: &[&str]);
}

macro_rules! list {
    ($list:ident) => {
        impl List for $list {
            const PUT: &str = concat!(stringify!($list), "::put_if_absent");
            fn put(&self, item: &str) -> bool {
                self.put_if_absent(item)
            }
            fn gap() -> CodePosition {
                position!(in $list::put_if_absent, after MyList::contains)
            }
            fn assert_holds(&self, items: &[&str]) {
                assert_eq!(self.items(), items);
            }
        }
    };
}

list!(MyList);
list!(LockedList);

#[track_caller]
fn assert_fails(result: &RunResult, role: Role, text: &str) {
    assert_eq!(result.verdict(), "panic", "{result}");
    assert!(result.panic_of(role).is_some_and(|panic| panic.message.contains(text)), "{result}");
}

const DUPLICATE: &str = r#"left: ["A", "A""#;

fn both_put<'a, L: List + 'a>() -> Sweep<'a, L> {
    weaver::sweep(L::default)
        .main(|list| list.put("A"))
        .secondary(|list| list.put("A"))
        .after(|list| list.assert_holds(&["A"]))
}

#[test]
fn a_plain_test_misses_the_race() {
    let list = MyList::default();
    list.put_if_absent("A");
    list.put_if_absent("A");
    list.assert_holds(&["A"]);
}

struct Annotated {
    buggy: MyList,
    fixed: LockedList,
}

#[weaver::threaded(MyList, LockedList)]
impl Annotated {
    #[before]
    fn new() -> Self {
        Annotated { buggy: MyList::default(), fixed: LockedList::default() }
    }

    #[main(buggy)]
    fn buggy_main(&self) {
        self.buggy.put_if_absent("A");
    }

    #[secondary(buggy)]
    fn buggy_secondary(&self) {
        self.buggy.put_if_absent("A");
    }

    #[verification(buggy)]
    #[should_panic(expected = r#"left: ["A", "A"]"#)]
    fn buggy_check(&self) {
        self.buggy.assert_holds(&["A"]);
    }

    #[main(fixed)]
    fn fixed_main(&self) {
        self.fixed.put_if_absent("A");
    }

    #[secondary(fixed)]
    fn fixed_secondary(&self) {
        self.fixed.put_if_absent("A");
    }

    #[verification(fixed)]
    fn fixed_check(&self) {
        self.fixed.assert_holds(&["A"]);
    }

    #[main(returning_an_error)]
    #[should_panic(expected = "NotFound")]
    fn open_file(&self) -> std::io::Result<()> {
        self.fixed.put_if_absent("A");
        Err(std::io::ErrorKind::NotFound.into())
    }

    #[secondary(returning_an_error)]
    fn idle(&self) {}
}

#[derive(Default)]
struct WithOptions(Annotated);

impl Default for Annotated {
    fn default() -> Self {
        Annotated::new()
    }
}

#[weaver::threaded]
impl WithOptions {
    #[options(buggy)]
    fn in_the_gap() -> SweepOptions {
        SweepOptions::at([MyList::gap()])
    }

    #[main(buggy)]
    fn buggy_main(&self) {
        self.0.buggy_main();
    }

    #[secondary(buggy)]
    fn buggy_secondary(&self) {
        self.0.buggy_secondary();
    }

    #[verification(buggy)]
    #[should_panic(expected = r#"left: ["A", "A"]"#)]
    fn buggy_check(&self) {
        self.0.buggy_check();
    }

    #[options(fixed)]
    fn in_the_locked_gap() -> SweepOptions {
        SweepOptions::at([LockedList::gap()])
    }

    #[main(fixed)]
    fn fixed_main(&self) {
        self.0.fixed_main();
    }

    #[secondary(fixed)]
    fn fixed_secondary(&self) {
        self.0.fixed_secondary();
    }

    #[verification(fixed)]
    fn fixed_check(&self) {
        self.0.fixed_check();
    }
}

#[test]
fn a_position_by_path_or_by_string() {
    for gap in [MyList::gap(), CodePosition::after("MyList::put_if_absent", "contains")] {
        assert_fails(&both_put::<MyList>().stop_at(gap).try_run(), Role::After, DUPLICATE);
    }
    both_put::<LockedList>().stop_at("in LockedList::put_if_absent, after contains").run();
}

#[test]
fn scripts() {
    fn play<L: List>() -> RunResult {
        weaver::scripts(L::default)
            .task("main", |list, script| {
                script.release_at(L::gap(), "second");
                list.put("A");
                list.put("B");
                script.release_to("second");
            })
            .task("second", |list, script| {
                list.put("A");
                script.release_to("main");
                list.put("B");
            })
            .after(|list| list.assert_holds(&["A", "B"]))
            .try_run()
    }
    assert_fails(&play::<MyList>(), Role::After, r#"left: ["A", "A", "B"]"#);
    play::<LockedList>().assert_passed();
}

#[test]
fn the_interleaved_runner() {
    fn each_line<L: List>() -> RunResult {
        let check = |list: &L, ()| list.assert_holds(&["A"]);
        weaver::sweep(L::default)
            .main_with(|_| (), |list, ()| list.put("A"), check)
            .secondary_with(|_| (), |list, ()| list.put("A"), check)
            .options(SweepOptions::function(L::PUT))
            .try_run()
    }
    let result = each_line::<MyList>();
    assert_fails(&result, Role::MAIN, DUPLICATE);
    assert_fails(&result, Role::SECONDARY, DUPLICATE);
    let stop = result.stopped_at().expect("main was stopped");
    let source = include_str!("../src/guide.rs").lines().nth(stop.line as usize - 1).unwrap();
    assert_eq!(source.trim(), "if absent {");
    assert!(result.to_string().contains(&format!("guide.rs:{}", stop.line)), "{result}");
    each_line::<LockedList>().assert_passed();
}

#[test]
fn the_runner_starting_at_a_position() {
    fn from_the_gap<L: List>() -> RunResult {
        both_put::<L>().options(SweepOptions::function(L::PUT).starting_at(L::gap(), 1)).try_run()
    }
    let result = from_the_gap::<MyList>();
    assert_fails(&result, Role::After, DUPLICATE);
    assert_eq!(result.executions(), 1);
    from_the_gap::<LockedList>().assert_passed();
}

#[test]
fn the_runner_at_listed_positions() {
    fn listed<L: List>() -> RunResult {
        let positions = [CodePosition::start_of(L::PUT), CodePosition::before(L::PUT, "add")];
        both_put::<L>().options(SweepOptions::at(positions)).try_run()
    }
    let result = listed::<MyList>();
    assert_fails(&result, Role::After, DUPLICATE);
    assert_eq!(result.executions(), 2);
    listed::<LockedList>().assert_passed();
}

fn put_while_stopped<L: List + 'static>() -> RunResult {
    weaver::try_direct(|| {
        let list = Arc::new(L::default());
        let shared = list.clone();
        let first = TestThread::new(move || shared.put("A"));
        let breakpoint = Breakpoint::at(L::gap()).on(&*list).thread(&first);
        first.start();
        breakpoint.wait();
        list.put("A");
        breakpoint.resume();
        first.join();
        list.assert_holds(&["A"]);
    })
}

#[test]
fn a_breakpoint() {
    assert_fails(&put_while_stopped::<MyList>(), Role::Body, DUPLICATE);
}

#[test]
fn the_same_test_deadlocks_once_the_list_is_locked() {
    let result = put_while_stopped::<LockedList>();
    assert_eq!(result.verdict(), "deadlock", "{result}");
    assert!(result.to_string().contains("held by the breakpoint"), "{result}");
}

#[test]
fn a_thread_monitor() {
    fn monitored<L: List>(expected: Status) -> RunResult {
        weaver::try_direct(|| {
            let list = L::default();
            thread::scope(|scope| {
                let [first, second] = [(); 2].map(|()| TestThread::scoped(scope, || list.put("A")));
                let breakpoint = Breakpoint::at(L::gap()).on(&list).thread(&first);
                first.start();
                breakpoint.wait();
                assert_eq!(second.run_until_idle(), expected);
                breakpoint.resume();
            });
            list.assert_holds(&["A"]);
        })
    }
    assert_fails(&monitored::<MyList>(Status::Finished), Role::Body, DUPLICATE);
    monitored::<LockedList>(Status::Blocked).assert_passed();
}

mockall::mock! {
    Database {}
    impl UserDatabase for Database {
        fn contains(&self, user: &str) -> bool;
        fn add(&self, user: &str);
    }
}

#[weaver::proxy(of = UserDatabase)]
trait DatabaseProxy {
    fn contains(&self, user: &str) -> bool;
    fn add(&self, user: &str);
}

/// A mock whose first `contains` is answered by `answer`, and whose other calls reach a fake.
fn mocked(answer: &BlockingAnswer<bool>) -> UserManager {
    let (mut mock, answer) = (MockDatabase::new(), answer.clone());
    let fake = Arc::new(FakeDatabase::default());
    let same = fake.clone();
    mock.expect_contains().times(1).returning(move |_| answer.answer());
    mock.expect_contains().returning(move |user| same.contains(user));
    mock.expect_add().returning(move |user| fake.add(user));
    UserManager::new(mock)
}

fn proxied(proxy: &BlockingProxy) -> UserManager {
    UserManager::new(DatabaseProxy(proxy.wrap(Arc::new(FakeDatabase::default()))))
}

fn after_contains() -> BlockingProxy {
    BlockingProxy::after(function!(<dyn UserDatabase>::contains))
}

#[test]
fn a_blocking_answer_and_a_blocking_proxy_without_weaverd() {
    let (answer, proxy) = (BlockingAnswer::new(false), after_contains());
    for (stop, manager) in [(&*answer, mocked(&answer)), (&*proxy, proxied(&proxy))] {
        thread::scope(|scope| {
            let first = TestThread::scoped(scope, || manager.add_user("ann"));
            stop.rebind(&first);
            first.start();
            stop.wait();
            manager.add_user("ann");
            stop.resume();
            let payload = first.try_join().expect_err("both threads add");
            assert_eq!(payload.downcast_ref::<String>().unwrap(), "ann was added twice");
        });
    }

    let (answer, proxy) = (BlockingAnswer::new(false), after_contains());
    for (stop, manager) in [(&*answer, mocked(&answer)), (&*proxy, proxied(&proxy))] {
        thread::scope(|scope| {
            let [first, second] =
                [(); 2].map(|()| TestThread::scoped(scope, || manager.add_user_locked("ann")));
            stop.rebind(&first);
            first.start();
            stop.wait();
            second.start();
            stop.resume();
            first.join();
            second.join();
        });
    }
}

#[test]
fn a_blocking_answer_and_a_blocking_proxy_as_stops_for_the_runner() {
    fn sweep<S: weaver::Stop + Clone + Send + Sync + 'static>(
        stop: fn() -> S,
        manager: fn(&S) -> UserManager,
        add: fn(&UserManager, &str),
    ) -> RunResult {
        let before = || {
            let stop = stop();
            (manager(&stop), stop)
        };
        weaver::sweep(before)
            .main(|(manager, _)| add(manager, "ann"))
            .secondary(|(manager, _)| add(manager, "ann"))
            .stop_on(|(_, stop)| stop.clone())
            .try_run()
    }
    let answer = || BlockingAnswer::new(false);
    assert_fails(&sweep(answer, mocked, UserManager::add_user), Role::MAIN, "added twice");
    assert_fails(&sweep(after_contains, proxied, UserManager::add_user), Role::MAIN, "added twice");
    sweep(answer, mocked, UserManager::add_user_locked).assert_passed();
    sweep(after_contains, proxied, UserManager::add_user_locked).assert_passed();
}

#[test]
fn y1_a_race_in_a_helper_is_found_only_if_callees_are_swept() {
    let sweep = |add: fn(&UniqueList, &str), options| {
        weaver::sweep(UniqueList::default)
            .main(move |list| add(list, "A"))
            .secondary(move |list| add(list, "A"))
            .after(|list| assert_eq!(list.items(), ["A"]))
            .options(options)
            .try_run()
    };
    let everything = || SweepOptions::types(type_names![UniqueList]);
    sweep(UniqueList::add, SweepOptions::first_call(type_names![UniqueList])).assert_passed();
    assert_fails(&sweep(UniqueList::add, everything()), Role::After, DUPLICATE);
    sweep(UniqueList::add_locked, everything()).assert_passed();
}

#[test]
fn y2_a_lock_that_is_replaced() {
    let sweep = |renew_lock| {
        weaver::sweep(NameManager::default)
            .main(move |manager| manager.set_names(&["a", "b"], renew_lock))
            .secondary(move |manager| manager.set_names(&["c", "d"], renew_lock))
            .after(|manager| assert_eq!(manager.names().len(), 2, "too many names"))
            .options(SweepOptions::function(function!(NameManager::set_names)))
            .try_run()
    };
    assert_fails(&sweep(true), Role::After, "too many names");
    sweep(false).assert_passed();
}

#[test]
fn y3_a_callback_that_comes_early() {
    let both_forms = |play: fn(&Player), name: &str| {
        let gap = CodePosition::after(name, function!(Player::call_service));
        let by_position = weaver::sweep(Player::default)
            .main(play)
            .secondary(|player| player.on_played(Player::TOKEN))
            .stop_at(&gap);
        let by_script = weaver::scripts(Player::default)
            .task("player", move |player, _| play(player))
            .task("service", |player, _| player.on_played(Player::TOKEN))
            .release_at("player", &gap, "service");
        [by_position.try_run(), by_script.try_run()]
    };
    for result in both_forms(Player::play, "Player::play") {
        assert_fails(&result, Role::SECONDARY, "unknown token 7");
    }
    for result in both_forms(Player::play_locked, "Player::play_locked") {
        result.assert_passed();
    }
}

#[test]
fn y5_a_script_sees_how_a_cache_is_locked() {
    let access =
        |cache: &UserCache| (cache.users.try_read().is_ok(), cache.users.try_write().is_ok());
    weaver::scripts(UserCache::default)
        .task("loader", |cache, script| {
            script.release_at("in UserCache::load, after Vec::push", "observer");
            script.release_at("in UserCache::load, before Vec::len", "observer");
            cache.load("ann")
        })
        .task("observer", |cache, script| {
            assert_eq!(access(cache), (false, false));
            script.release_to("loader");
            assert_eq!(access(cache), (true, false));
        })
        .run();
}

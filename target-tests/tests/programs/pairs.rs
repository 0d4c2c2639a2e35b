//! C and C++ races and their fixed twins, from each compiler and each way of linking.

use crate::Program;

/// Optimised, the counter's increment is one unlocked instruction, which races all the same.
const PAIRS: [(&str, &str); 3] =
    [("counter", "exit"), ("lost_wake_up", "deadlock"), ("use_after_free", "use-after-free")];

fn c(compiler: &str, flags: &[&str]) {
    for (name, verdict) in PAIRS {
        let flags = [flags, &["-pthread"]].concat();
        Program::build(compiler, &format!("pairs/{name}.c"), &flags).assert_pair(verdict, &[]);
    }
}

fn cpp(compiler: &str, flags: &[&str]) {
    let program = Program::build(compiler, "pairs/standard.cpp", &[flags, &["-pthread"]].concat());
    for (name, verdict) in PAIRS {
        program.assert_pair(verdict, &[name]);
    }
}

macro_rules! builds {
    ($($name:ident: $language:ident($compiler:literal, $($flag:literal),*),)*) => {$(
        #[test]
        fn $name() {
            $language($compiler, &[$($flag),*]);
        }
    )*};
}

builds! {
    gcc_unoptimised: c("gcc", "-O0"),
    gcc_optimised: c("gcc", "-O2"),
    gcc_static: c("gcc", "-O2", "-static"),
    gcc_position_dependent: c("gcc", "-O0", "-no-pie"),
    clang_unoptimised: c("clang", "-O0"),
    clang_optimised: c("clang", "-O2"),
    gcc_cpp_unoptimised: cpp("g++", "-O0"),
    gcc_cpp_static: cpp("g++", "-O2", "-static"),
    clang_cpp_optimised: cpp("clang++", "-O2"),
}

fn library() -> Program {
    Program::build("gcc", "pairs/library.c", &["-O2", "-shared", "-fPIC"])
}

#[test]
fn a_race_inside_a_shared_library_is_found_at_its_line() {
    let library = library();
    let program = Program::build("gcc", "pairs/counter.c", &["-DLIBRARY", &library.path]);
    program.assert_pair("exit", &[]).assert_says("count++");
}

#[test]
fn a_race_inside_an_opened_library_is_found() {
    Program::c("pairs/opened_counter").assert_pair("exit", &[&library().path]);
}

#[test]
fn a_stripped_program_is_searched_and_the_report_says_what_was_lost() {
    let program = Program::build("gcc", "pairs/counter.c", &["-O2", "-s"]);
    program.assert_pair("exit", &[]).assert_says("stripped");
}

#[test]
fn a_stripped_static_program_is_searched() {
    Program::build("gcc", "pairs/counter.c", &["-O2", "-s", "-static"]).assert_pair("exit", &[]);
}

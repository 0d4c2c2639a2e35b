//! One test or program to run, and the commands that replay it.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use super::budget::Allowance;
use super::run::{Next, Run, SearchIndex};
use super::{Error, Invocation, Result, SearchFlags, libtest, untraced};
use crate::engine::Error::{TooLong, TooManyStops};
use crate::engine::Launch;
use crate::replay::Token;
use crate::report::{Kind, Record, Status, shell_line};

const DEFAULT_SEED: u64 = 0;

pub(super) struct Job {
    pub name: String,
    pub invocation: Invocation,
    pub libtest: bool,
    /// Whether to search from the first spawn to the exit.
    pub whole_program: bool,
    pub flags: SearchFlags,
    pub replay: Option<Replay>,
    /// Whether an untraced copy of the test does the talking.
    pub served: bool,
    /// Whether to print what a passing test wrote.
    pub shows_output: bool,
    /// Its share of `--total`.
    pub allowance: Option<Allowance>,
}

pub(super) struct Replay {
    pub token: Token,
    /// The arguments for gdb, if it is to take over.
    pub gdb: Option<Vec<OsString>>,
}

impl Job {
    pub fn program(invocation: Invocation, whole_program: bool, flags: SearchFlags) -> Job {
        Job {
            name: invocation.program.display().to_string(),
            invocation,
            libtest: false,
            whole_program: flags.replay.as_ref().map_or(whole_program, |it| it.whole_program),
            replay: flags.replay.clone().map(|token| Replay { token, gdb: None }),
            flags,
            served: false,
            shows_output: false,
            allowance: None,
        }
    }

    pub fn test(binary: &Invocation, name: String, whole_program: bool, flags: SearchFlags) -> Job {
        let invocation = Invocation { args: libtest::only(&name), ..binary.clone() };
        let shows_output = libtest::shows_output(binary);
        Job { name, libtest: true, shows_output, ..Job::program(invocation, whole_program, flags) }
    }

    /// Runs it to its end.
    pub fn run(&self) -> Record {
        let started = Instant::now();
        let finish = || -> Result<Record> {
            let mut run = Run::start(self)?;
            loop {
                match run.advance() {
                    Ok(Next::Told(_)) => {}
                    Ok(Next::Ended) => return Ok(run.into_record()),
                    Err(error @ Error::Engine(TooLong { .. } | TooManyStops { .. }))
                        if run.kind() == Kind::OrdinaryTest && self.replay.is_none() =>
                    {
                        drop(run);
                        let record = untraced::run_once(self)?.ok_or(error)?;
                        return Ok(Record { seconds: started.elapsed().as_secs_f64(), ..record });
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        finish().unwrap_or_else(|error| Record {
            name: self.name.clone(),
            seconds: started.elapsed().as_secs_f64(),
            status: Status::Error(error.to_string()),
            ..Record::default()
        })
    }

    pub fn launch(&self) -> Launch {
        let Invocation { program, args, env, directory } = self.invocation.clone();
        let replayed = self.replay.as_ref().map(|replay| replay.token.schedule.seed);
        let seed = replayed.or(self.flags.seed).unwrap_or(DEFAULT_SEED);
        let (libtest, whole_program) = (self.libtest, self.whole_program);
        let suppressions = self.suppressions();
        let files = Default::default();
        Launch {
            reference: self.flags.reference,
            program,
            args,
            env,
            directory,
            seed,
            libtest,
            whole_program,
            suppressions,
            files,
        }
    }

    fn suppressions(&self) -> Option<PathBuf> {
        std::path::absolute(self.flags.suppressions.as_ref()?).ok()
    }

    pub fn regression_file(&self) -> PathBuf {
        self.flags.regression_file(&self.invocation)
    }

    /// Says so if the regression file that the user named is not there to be read.
    pub fn missing_regression_file(&self) -> Option<String> {
        let is_missing = |file: &&PathBuf| !self.flags.save && !file.exists();
        let file = self.flags.regressions.as_ref().filter(is_missing)?;
        Some(format!("No saved schedule was run, because {} does not exist.", file.display()))
    }

    /// Its name in the regression file, which holds in every profile and checkout.
    pub fn key(&self) -> String {
        if self.libtest {
            format!("{}::{}", self.invocation.target(), self.name)
        } else {
            let file = self.invocation.program.file_name().unwrap_or_default().to_owned();
            shell_line([file].iter().chain(&self.invocation.args))
        }
    }

    /// The lines to paste into a shell to replay `token`, for which `word` stands.
    pub fn commands(&self, token: &Token, word: &str) -> Vec<String> {
        let mut words: Vec<OsString> = vec![own_name(), "replay".into(), word.into()];
        // The searches before this one must go as they did.
        let mut earlier = if token.search > 0 { self.flags.steering() } else { Vec::new() };
        let suppressions = self.suppressions().map(|file| file.to_string_lossy().into_owned());
        earlier.extend(suppressions.map(|file| ("suppressions", file)));
        words.extend(earlier.iter().map(|(name, value)| format!("--{name}={value}").into()));
        words.extend(["--".into(), self.invocation.program.clone().into()]);
        if self.libtest {
            words.extend(["--exact".into(), self.name.clone().into()]);
        } else {
            words.extend(self.invocation.args.iter().cloned());
        }
        let direct = match &self.invocation.directory {
            Some(folder) if env::current_dir().is_ok_and(|here| here != *folder) => {
                format!("(cd {} && {})", shell_line([folder]), shell_line(words))
            }
            _ => shell_line(words),
        };

        let through_cargo =
            (self.libtest && !token.whole_program && token.search != SearchIndex::END.number())
                .then(|| {
                    let set = |(name, value): &(&str, String)| {
                        format!("WEAVER_{}={} ", name.to_uppercase(), shell_line([value]))
                    };
                    let earlier: String = earlier.iter().map(set).collect();
                    let word = shell_line([word]);
                    Some(format!("WEAVER_REPLAY={word} {earlier}{}", self.cargo_command()?))
                });
        through_cargo.flatten().into_iter().chain([direct]).collect()
    }

    /// The `cargo test` that runs this test alone, if cargo ran it.
    fn cargo_command(&self) -> Option<String> {
        let package = self.invocation.variable("CARGO_PKG_NAME")?.into_string().ok()?;
        let mut words = vec!["cargo".to_owned(), "test".into(), "-p".into(), package];
        let profile = self.invocation.program.ancestors().nth(2)?.file_name()?.to_str()?;
        words.extend((profile != "debug").then(|| format!("--profile={profile}")));
        // Cargo's file name has `_` for each `-` of the target's.
        let tests = self.invocation.package().join("tests").read_dir().into_iter().flatten();
        let mut names =
            tests.filter_map(|test| Some(test.ok()?.path().file_stem()?.to_str()?.to_owned()));
        words.push(match names.find(|name| name.replace('-', "_") == self.invocation.target()) {
            Some(name) => format!("--test={name}"),
            None => "--tests".into(),
        });
        words.extend(["--", "--exact", &self.name, "--include-ignored"].map(String::from));
        Some(shell_line(words))
    }
}

/// `weaverd` if a shell would find this very program by that name, and else its path.
fn own_name() -> OsString {
    let Ok(own) = env::current_exe() else { return "weaverd".into() };
    let path = env::var_os("PATH").unwrap_or_default();
    let found =
        env::split_paths(&path).find_map(|folder| folder.join("weaverd").canonicalize().ok());
    if found.as_ref() == Some(&own) { "weaverd".into() } else { own.into() }
}

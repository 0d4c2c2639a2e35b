//! Turns positions and the functions of a sweep into sites.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use memchr::memmem::Finder;
use weaver::{Call, CodePosition};

use super::body::{Body, CallSite};
use super::callee::{Callee, releases_lock, takes_lock};
use super::catalog::Definition;
use super::error::nearest;
use super::line_table::Line;
use super::lookup::{family_name, is_closure, is_dependency, parse};
use super::matching::Signature;
use super::name::Name;
use super::{CallStop, Catalog, CopyId, PositionError, Site};
use crate::address::FileAddress;
use crate::debuginfo::{Die, Location};

type Result<T> = std::result::Result<T, PositionError>;

/// How finely a function is divided into stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    /// At each line, and at its end.
    Lines,
    /// After each call too, which divides a line.
    Calls,
}

impl Catalog {
    /// The sites of a position. There is at least one.
    pub fn resolve(&self, position: &CodePosition) -> Result<Vec<Site>> {
        match position {
            CodePosition::Start { function } => {
                self.sites_of(function, &self.function(function)?, |site, _| site.at_start = true)
            }
            CodePosition::End { function } => {
                self.sites_of(function, &self.function(function)?, |site, _| site.at_end = true)
            }
            CodePosition::Before { function, call } => self.at_calls(function, call, false),
            CodePosition::After { function, call } => self.at_calls(function, call, true),
            CodePosition::Line { file, line } => self.at_line(file, *line),
        }
    }

    /// The sites that sweep a function and the closures written in it.
    pub fn sweep_function(&self, function: &str, grain: Grain) -> Result<Vec<Site>> {
        self.sites_of(function, &self.family(function)?, |site, body| {
            self.divide(site, body, grain)
        })
    }

    /// The sites that sweep every function of some types or modules, less those of others.
    pub fn sweep_types(
        &self,
        types: &[String],
        except: &[String],
        grain: Grain,
    ) -> Result<Vec<Site>> {
        Ok(self.sites(copies(&self.members(types, except)?), |site, body| {
            self.divide(site, body, grain)
        }))
    }

    /// The sites at which a thread that is stepped through a real function comes to a new line.
    /// They leave out code that is not the project's, and have a stop before each call.
    pub fn steps_through(&self, function: CopyId) -> Vec<Site> {
        let mut copies = vec![function];
        let mut visited = 0;
        while let Some(&copy) = copies.get(visited) {
            copies.extend(self.inlined(copy));
            visited += 1;
        }
        copies.retain(|copy| self.is_steppable(*copy));
        self.sites(copies, |site, body| {
            site.lines = body.line_changes();
            let is_real = |call: &CallSite| matches!(call, CallSite::Real(..));
            let calls = body.calls().into_iter().filter(is_real);
            site.calls = calls.map(|call| self.call_stop(body, call, false)).collect();
        })
    }

    /// The real functions that a thread in `function` may enter without a call of its own to
    /// them, or with a direct one: its closures and its fixed callees.
    pub fn neighbours(&self, function: CopyId) -> Vec<CopyId> {
        let callees = self.flow(function).nodes.iter().filter_map(|node| match node.callee? {
            Callee::Local(address) => self.function_at(address),
            _ => None,
        });
        let family = self.family(&self.name(function)).unwrap_or_default();
        let is_real = |copy: &CopyId| self.inlined_in(*copy).is_none();
        callees.chain(copies(&family)).filter(is_real).filter(|it| self.is_steppable(*it)).collect()
    }

    fn is_steppable(&self, copy: CopyId) -> bool {
        let declared = self.definition(copy).declared_at();
        self.is_project_code(copy) && declared.is_some_and(|it| !is_dependency(&it.file))
    }

    /// The lines of a function that have code, with those of the closures written in it.
    pub fn lines_of(&self, function: &str) -> Result<Vec<Location>> {
        let sites = self.sweep_function(function, Grain::Lines)?;
        let lines = sites.into_iter().flat_map(|site| site.lines);
        let lines: BTreeSet<_> = lines.map(|(_, it)| (it.file, it.line)).collect();
        Ok(lines.into_iter().map(|(file, line)| Location { file, line }).collect())
    }

    /// The paths of the functions of a type or module that have code.
    pub fn functions_of(&self, owner: &str) -> Result<Vec<String>> {
        let members = self.members(&[owner.into()], &[])?;
        let names: BTreeSet<String> = members.into_iter().map(family_name).collect();
        Ok(names.into_iter().collect())
    }

    fn sites(
        &self,
        copies: impl IntoIterator<Item = CopyId>,
        mut add_stops: impl FnMut(&mut Site, &Body),
    ) -> Vec<Site> {
        let site = |function: CopyId| {
            let body = Some(Body::new(self, function)).filter(|body| !body.is_empty())?;
            let definition = self.definition(function);
            let mut site = Site {
                function,
                family: family_name(definition),
                is_closure: is_closure(definition),
                body: body.whole(),
                last_line: body.last_line(),
                at_start: false,
                at_end: false,
                lines: Vec::new(),
                calls: Vec::new(),
            };
            add_stops(&mut site, &body);
            Some(site)
        };
        copies.into_iter().filter_map(site).collect()
    }

    fn sites_of(
        &self,
        name: &str,
        definitions: &[&Definition],
        add_stops: impl FnMut(&mut Site, &Body),
    ) -> Result<Vec<Site>> {
        let sites = self.sites(copies(definitions), add_stops);
        if sites.is_empty() {
            return Err(PositionError::UnknownFunction { name: name.into(), similar: Vec::new() });
        }
        Ok(sites)
    }

    fn divide(&self, site: &mut Site, body: &Body, grain: Grain) {
        site.lines = body.line_changes();
        site.at_end = !site.is_closure;
        if grain == Grain::Calls {
            site.calls =
                body.calls().into_iter().map(|it| self.call_stop(body, it, true)).collect();
        }
    }

    fn call_stop(&self, body: &Body, call: CallSite, after: bool) -> CallStop {
        let callee = self.callee_of(call).0.first().map(|signature| signature.name.bare());
        let callee = callee.unwrap_or_else(|| "a function pointer".into());
        let is_inlined = matches!(call, CallSite::Inlined(_));
        CallStop { region: body.call(call), callee, is_inlined, after, targets: None }
    }

    fn callee_of(&self, call: CallSite) -> (Vec<Signature>, Option<Die>) {
        match call {
            CallSite::Real(_, callee) => {
                (self.signatures_of(callee), self.definition_of(callee).map(Definition::die))
            }
            CallSite::Inlined(copy) => {
                let definition = self.definition(copy);
                (Vec::from_iter(definition.signature().cloned()), Some(definition.die()))
            }
        }
    }

    fn at_calls(&self, function: &str, wanted: &Call, after: bool) -> Result<Vec<Site>> {
        let name = match wanted {
            Call::To(name) => Some(parse(name)?),
            Call::Locking | Call::Unlocking => None,
        };
        let is_wanted = |signature: &Signature, die: Option<&Die>| match (&name, wanted) {
            (Some(name), _) => signature.is_callee(name),
            (_, Call::Locking) => takes_lock(signature, die),
            _ => releases_lock(signature),
        };
        let targets =
            LazyCell::new(|| name.as_ref().map_or(Vec::new(), |it| self.addresses_of(it)));
        let mut others = Vec::new();
        let mut sites = self.sites_of(function, &self.family(function)?, |site, body| {
            for call in body.calls() {
                let (signatures, die) = self.callee_of(call);
                let stop = || self.call_stop(body, call, after);
                if signatures.iter().any(|signature| is_wanted(signature, die.as_ref())) {
                    site.calls.push(stop());
                } else if matches!(call, CallSite::Real(_, Callee::Computed)) && !targets.is_empty()
                {
                    let (callee, targets) = (wanted.to_string(), Some(targets.clone()));
                    site.calls.push(CallStop { callee, targets, ..stop() });
                } else {
                    others.extend(
                        signatures.iter().map(|it| (it.name.stem().into(), it.name.bare())),
                    );
                }
            }
        })?;
        if sites.iter().all(|site| site.calls.is_empty()) {
            let (wanted, stem) = match (&name, wanted) {
                (Some(name), _) => (format!("to `{wanted}`"), name.stem()),
                (_, Call::Locking) => ("that takes a lock".into(), "lock"),
                _ => ("that releases a lock".into(), "drop"),
            };
            let calls = nearest(stem, 0.0, others);
            return Err(PositionError::NoSuchCall { function: function.into(), wanted, calls });
        }
        // A closure takes its `self` from the function around it, so that site stays.
        sites.retain(|site| !site.is_closure || !site.calls.is_empty());
        Ok(sites)
    }

    /// Where the real functions of some name start.
    fn addresses_of(&self, name: &Name) -> Vec<FileAddress> {
        let symbols = self.file.symbols().iter();
        let finder = Finder::new(if name.is_call_operator() { "" } else { name.stem() });
        let mentioning =
            symbols.filter(|it| it.is_function && finder.find(it.mangled.as_bytes()).is_some());
        let is_wanted = |address: &FileAddress| {
            self.signatures_of(Callee::Local(*address)).iter().any(|it| it.is_callee(name))
        };
        mentioning.map(|symbol| symbol.address).filter(is_wanted).collect()
    }

    fn at_line(&self, name: &str, number: u32) -> Result<Vec<Site>> {
        let (file, units) = self.source_file(name)?;
        let (mut holders, mut with_code) = (BTreeSet::new(), BTreeSet::new());
        for unit in units {
            let table = self.line_table(unit);
            let mut is_wanted = |line: Line| {
                let is_here = line.number != 0 && table.files.get(line.file) == Some(&file);
                with_code.extend(is_here.then_some(line.number));
                is_here && line.number == number
            };
            let rows = table.rows.iter().filter(|row| is_wanted(row.line));
            holders.extend(rows.filter_map(|row| self.copies_at(FileAddress(row.address)).pop()));
            // A line that is all one inlined call has no row of its own.
            let calls = self.copies_in(unit).filter_map(|it| Some((it, self.inlined_in(it)?)));
            holders.extend(calls.filter(|it| is_wanted(self.call_line(it.0))).map(|it| it.1));
        }
        let mut sites = self.sites(holders, |site, body| {
            site.lines = body.line_starts(number);
            // A function's first line holds only its prologue.
            let declared = site.body.location.as_ref().is_some_and(|it| it.line == number);
            site.at_start = declared && site.lines.is_empty();
        });
        sites.retain(|site| site.at_start || !site.lines.is_empty());
        if sites.is_empty() {
            let before = with_code.range(..number).next_back();
            let after = with_code.iter().find(|other| **other > number);
            let nearest =
                before.into_iter().chain(after).map(|it| format!("{name}:{it}")).collect();
            return Err(PositionError::EmptyLine { file: name.into(), line: number, nearest });
        }
        Ok(sites)
    }
}

fn copies(definitions: &[&Definition]) -> Vec<CopyId> {
    definitions.iter().flat_map(|definition| definition.copies.iter().copied()).collect()
}

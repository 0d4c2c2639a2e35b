//! Finds the functions, types and files that a name stands for.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;

use super::callee::Callee;
use super::catalog::Definition;
use super::error::{nearest, similarity};
use super::line_table::{as_path, files, normalized};
use super::matching::{Fit, Signature};
use super::name::Name;
use super::{Catalog, PositionError};
use crate::address::FileAddress;
use crate::debuginfo::{Frame, Location, demangle};

/// How alike a name must be to be worth suggesting.
const SIMILAR: f64 = 0.6;

pub(super) fn parse(name: &str) -> Result<Name, PositionError> {
    Name::parse(name).ok_or_else(|| PositionError::Malformed(name.into()))
}

impl Catalog {
    /// The definitions whose symbols hold `stem`. Both manglings keep identifiers as they are.
    fn mentioning(&self, stem: &str) -> impl Iterator<Item = (&Definition, &Signature)> {
        // Other identifiers are encoded, and a slice or a tuple has none.
        let is_plain = stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (definitions, finder) = (self.definitions.iter(), Finder::new(stem));
        definitions
            .filter(move |definition| {
                !is_plain || finder.find(definition.mangled.as_bytes()).is_some()
            })
            .filter_map(as_written)
    }

    /// The functions whose symbols hold `stem` but whose code is another's, each with that other.
    fn merged(&self, stem: &str) -> impl Iterator<Item = (&Definition, Signature)> {
        let finder = Finder::new(stem);
        self.file.symbols().iter().filter(|symbol| symbol.is_function).filter_map(move |symbol| {
            finder.find(symbol.mangled.as_bytes())?;
            let kept = self.definition_of(Callee::Local(symbol.address));
            let kept = kept.filter(|kept| !symbol.mangled.starts_with(kept.mangled))?;
            Some((kept, Signature::new(&demangle(symbol.mangled), None, true)?))
        })
    }

    /// Every definition of the one function that `name` stands for. An `async fn` is its body.
    pub(super) fn function(&self, name: &str) -> Result<Vec<&Definition>, PositionError> {
        let wanted = parse(name)?;
        let mut found: Vec<(&Definition, Name, Fit)> = Vec::new();
        for (definition, signature) in self.mentioning(wanted.stem()) {
            let declared = definition.is_async_body().then(|| signature.parent());
            let mut spellings = declared.iter().chain([signature]);
            found.extend(
                spellings.find_map(|it| Some((definition, it.name.clone(), it.fit(&wanted)?))),
            );
        }
        keep_least(&mut found, |(definition, name, fit)| {
            let is_whole_path = name.path.len() == wanted.path.len();
            (!is_whole_path, !self.is_project_code(definition.copies[0]), *fit)
        });
        let bodies = found.iter().filter(|(definition, ..)| definition.is_async_body());
        let bodies: Vec<String> = bodies.map(|(_, name, _)| name.bare()).collect();
        found.retain(|(it, name, _)| it.is_async_body() || !bodies.contains(&name.bare()));

        let identity = |(definition, name, fit): &(&Definition, Name, Fit)| match fit {
            Fit::AnyImplementation => {
                let path = name.via.clone().unwrap_or_else(|| name.path.clone());
                (Name { path, ..Name::default() }.bare(), None)
            }
            _ => (name.bare(), definition.declared_at().map(|location| location.line)),
        };
        match found.iter().map(identity).collect::<BTreeSet<_>>().len() {
            0 => Err(self.why_missing(name, &wanted)),
            1 => {
                let found: Vec<&Definition> = found.into_iter().map(|it| it.0).collect();
                match found.iter().find_map(|definition| self.twin_of(definition, &wanted)) {
                    Some(other) => Err(PositionError::Merged { name: name.into(), other }),
                    None => Ok(found),
                }
            }
            _ => {
                let candidates: BTreeSet<String> = found.iter().map(|it| spelling(it.0)).collect();
                let candidates = candidates.into_iter().collect();
                Err(PositionError::Ambiguous { name: name.into(), candidates })
            }
        }
    }

    /// Another Rust function that has the very same instructions as this one.
    fn twin_of(&self, definition: &Definition, wanted: &Name) -> Option<String> {
        let copy = definition.copies.iter().find(|copy| self.inlined_in(**copy).is_none())?;
        let start = Callee::Local(FileAddress(self.ranges(*copy).first()?.start));
        let own = family_name(definition);
        let names = self.signatures_of(start).into_iter().filter(|it| it.fit(wanted).is_none());
        names
            .map(|it| it.name.bare())
            .find(|name| name.contains("::") && !name.starts_with(&format!("{own}::")))
    }

    /// As [`Self::function`], followed by the closures written in it.
    pub(super) fn family(&self, name: &str) -> Result<Vec<&Definition>, PositionError> {
        let mut family = self.function(name)?;
        let wanted = parse(name)?;
        let names: BTreeSet<String> = family.iter().map(|it| family_name(it)).collect();
        for (definition, signature) in self.mentioning(wanted.stem()) {
            let outer = |it: &Signature| it.name.is_closure().then(|| it.parent());
            let mut enclosing = std::iter::successors(outer(signature), outer);
            if enclosing.any(|outer| outer.fit(&wanted).is_some())
                && names.contains(&family_name(definition))
                && !family.iter().any(|known| std::ptr::eq(*known, definition))
            {
                family.push(definition);
            }
        }
        Ok(family)
    }

    /// The functions and closures of some types or modules, less those of others.
    pub(super) fn members(
        &self,
        owners: &[String],
        except: &[String],
    ) -> Result<Vec<&Definition>, PositionError> {
        let parse_all = |names: &[String]| -> Result<Vec<Name>, _> {
            names.iter().map(|name| parse(name)).collect()
        };
        let (wanted, unwanted) = (parse_all(owners)?, parse_all(except)?);
        let mut members: Vec<&Definition> = Vec::new();
        // A legacy symbol of a trait's own method does not mention the implementor.
        let may_be_provided = |it: &&Definition| {
            let standard = ["_ZN4core", "_ZN3std", "_ZN5alloc", "_R"];
            !standard.iter().any(|start| it.mangled.starts_with(start))
        };
        let provided: Vec<&Definition> = self.definitions.iter().filter(may_be_provided).collect();
        for owner in &wanted {
            let is_for_owner =
                |it: &&Definition| it.die().name().is_some_and(|name| name.contains(owner.stem()));
            let provided = provided.iter().copied().filter(is_for_owner).filter_map(as_written);
            let is_member = |signature: &Signature| {
                let is_left_out =
                    |name: &Name| signature.belongs_to(name) || signature.fit(name).is_some();
                signature.belongs_to(owner) && !unwanted.iter().any(is_left_out)
            };
            let own = self.mentioning(owner.stem()).chain(provided);
            members.extend(own.filter(|it| is_member(it.1)).map(|it| it.0));
            members.extend(self.merged(owner.stem()).filter(|it| is_member(&it.1)).map(|it| it.0));
        }
        // Blanket impls, and the provided methods of standard traits, are not the type's own code.
        keep_least(&mut members, |member| !self.is_project_code(member.copies[0]));
        members.sort_by_key(|member| member.copies[0]);
        members.dedup_by_key(|member| member.copies[0]);
        // The function that merely makes a future has nothing to sweep.
        let bodies = members.iter().filter(|member| member.is_async_body());
        let bodies: BTreeSet<String> = bodies.map(|body| family_name(body)).collect();
        members.retain(|it| {
            is_closure(it) || it.is_async_body() || !bodies.contains(&family_name(it))
        });
        match members.is_empty() {
            true if self.definitions.is_empty() => Err(self.no_debug_info()),
            true => Err(PositionError::UnknownTypes(
                owners.iter().map(|it| format!("`{it}`")).collect(),
            )),
            false => Ok(members),
        }
    }

    fn no_debug_info(&self) -> PositionError {
        PositionError::NoDebugInfo(self.file.path().display().to_string())
    }

    fn why_missing(&self, name: &str, wanted: &Name) -> PositionError {
        if self.definitions.is_empty() {
            return self.no_debug_info();
        }
        let (stem, finder) = (wanted.stem(), Finder::new(wanted.stem()));
        let symbol = self.file.symbols().iter().filter(|it| it.is_function).find(|symbol| {
            let signature = || Signature::new(&demangle(symbol.mangled), None, true);
            finder.find(symbol.mangled.as_bytes()).is_some()
                && signature().is_some_and(|it| it.fit(wanted).is_some())
        });
        if let Some(symbol) = symbol.filter(|it| self.function_at(it.address).is_none()) {
            return match self.file.frames(symbol.address).iter().all(Frame::is_runtime) {
                true => PositionError::Precompiled(name.into()),
                false => PositionError::NoDebugInfo(format!("`{name}`")),
            };
        }
        if let Some((kept, _)) = self.merged(stem).find(|(_, it)| it.fit(wanted).is_some()) {
            return PositionError::Merged { name: name.into(), other: demangle(kept.mangled) };
        }
        let has_similar_stem = |definition: &&Definition| {
            let short = definition.die().name().unwrap_or_default().split('<').next().unwrap_or("");
            finder.find(definition.mangled.as_bytes()).is_some()
                || short.len().abs_diff(stem.len()) <= stem.len() / 2
                    && similarity(short, stem) >= SIMILAR
        };
        let keyed = |definition: &Definition| {
            let path = &definition.signature()?.name.path;
            let path = path[path.len().saturating_sub(wanted.path.len())..].to_vec();
            Some((Name { path, ..Name::default() }.bare(), spelling(definition)))
        };
        let candidates: Vec<&Definition> =
            self.definitions.iter().filter(has_similar_stem).collect();
        let mut similar =
            nearest(&wanted.bare(), SIMILAR, candidates.iter().copied().filter_map(keyed));
        if similar.is_empty() {
            let by_stem =
                |it: &Definition| Some((it.signature()?.name.stem().into(), spelling(it)));
            similar = nearest(stem, SIMILAR, candidates.into_iter().filter_map(by_stem));
        }
        PositionError::UnknownFunction { name: name.into(), similar }
    }

    /// The folder in which the program's own crate was compiled.
    fn workspace(&self) -> Option<&'static Path> {
        let mut entries = self.mentioning("main").map(|(definition, _)| definition.die());
        let main = entries.find(|die| die.attr(gimli::DW_AT_main_subprogram).is_some())?;
        Some(as_path(main.unit().comp_dir?))
    }

    /// The one source file that `name` stands for, and the units that mention it.
    pub(super) fn source_file(&self, name: &str) -> Result<(PathBuf, Vec<usize>), PositionError> {
        if self.definitions.is_empty() {
            return Err(self.no_debug_info());
        }
        let wanted = normalized(Path::new(name));
        let units = self.file.units();
        let all: Vec<Vec<PathBuf>> = units.iter().map(files).collect();
        let is_wanted = |file: &&PathBuf| wanted.file_name().is_some() && file.ends_with(&wanted);
        let found: BTreeSet<&PathBuf> = all.iter().flatten().filter(is_wanted).collect();
        let mut found = Vec::from_iter(found);
        let root = self.workspace();
        keep_least(&mut found, |file| {
            let location = Some(Location { file: file.to_path_buf(), line: 1 });
            let is_runtime = Frame { location, ..Frame::default() }.is_runtime();
            // `None` is for a file outside the workspace, and `Some(true)` for a report's spelling.
            let is_exact =
                root.and_then(|root| file.strip_prefix(root).ok()).map(|it| it == wanted);
            (is_runtime, is_dependency(file), Reverse(is_exact))
        });
        let shown = |file: &PathBuf| file.display().to_string();
        match found[..] {
            [file] => {
                let mentioning = (0..units.len()).filter(|unit| all[*unit].contains(file));
                Ok((file.clone(), mentioning.collect()))
            }
            [] => {
                let key = |file: &Path| file.file_name().unwrap_or_default().display().to_string();
                let keyed = all.iter().flatten().map(|file| (key(file), shown(file)));
                let similar = nearest(&key(&wanted), SIMILAR, keyed);
                Err(PositionError::UnknownFile { name: name.into(), similar })
            }
            _ => {
                let candidates = found.into_iter().map(shown).collect();
                Err(PositionError::Ambiguous { name: name.into(), candidates })
            }
        }
    }
}

/// A definition with its signature, unless it is a shim, in which each call would count twice.
fn as_written(definition: &Definition) -> Option<(&Definition, &Signature)> {
    Some((definition, definition.signature().filter(|it| !it.is_shim)?))
}

/// Whether Cargo downloaded a file.
pub fn is_dependency(file: &Path) -> bool {
    let path = file.to_string_lossy();
    path.contains("/registry/src/") || path.contains("/git/checkouts/")
}

/// The path of a function, or of the one that a closure is written in.
pub(super) fn family_name(definition: &Definition) -> String {
    let Some(signature) = definition.signature() else { return demangle(definition.mangled) };
    let mut name = signature.name.clone();
    while name.is_closure() {
        name = name.parent();
    }
    name.bare()
}

/// Whether it is a closure or an async block.
pub(super) fn is_closure(definition: &Definition) -> bool {
    !definition.is_async_body() && definition.signature().is_some_and(|it| it.name.is_closure())
}

/// A name for a function that tells it from its neighbours.
fn spelling(definition: &Definition) -> String {
    match definition.signature() {
        Some(Signature { name, .. }) if name.is_closure() || name.via.is_none() => name.bare(),
        _ => demangle(definition.mangled),
    }
}

fn keep_least<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let least = items.iter().map(&key).min();
    items.retain(|item| Some(key(item)) == least);
}

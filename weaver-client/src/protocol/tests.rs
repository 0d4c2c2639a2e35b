//! Seeded fuzzing of the message parser.

use fastrand::Rng;

use super::*;
use crate::{Options, Panic, Role};

fn text(rng: &mut Rng) -> String {
    let awkward = ['"', '\\', '\n', '\r', '\0', '\u{7f}', '{', '/', 'u', '\u{2028}', '🧵'];
    let character = |rng: &mut Rng| match rng.u8(..3) {
        0 => awkward[rng.usize(..awkward.len())],
        1 => rng.char('\0'..='~'),
        _ => rng.char(..),
    };
    (0..rng.usize(..12)).map(|_| character(rng)).collect()
}

fn request(rng: &mut Rng) -> SearchRequest {
    let seconds = f64::from(rng.u32(1..)) * 10f64.powi(rng.i32(-20..20));
    let options = Options::new().seconds(seconds).seed(rng.u64(..)).strategy(text(rng));
    let (calls, source, caller) = (text(rng), text(rng), text(rng));
    let trial = Trial {
        number: rng.u32(..),
        stage: Stage::Hunt,
        executions: rng.u64(..),
        suspend: true,
        scenario: vec![vec![calls.clone()], Vec::new()],
        calls,
        source,
        caller,
    };
    let kinds = [SearchKind::Explore, SearchKind::Trial(trial), SearchKind::Directed(text(rng))];
    SearchRequest { options, kind: kinds[rng.usize(..3)].clone() }
}

fn result(rng: &mut Rng) -> SearchResult {
    let panic = Panic { role: Role::Thread(rng.usize(..)), message: text(rng), location: None };
    SearchResult {
        failure: Some(text(rng)),
        report: text(rng),
        panics: vec![panic],
        observations: vec![text(rng), text(rng)],
        ..SearchResult::default()
    }
}

fn reply(rng: &mut Rng) -> Reply {
    Reply::Answer(Answer::Returned(encode(&result(rng))))
}

fn mutate(line: &mut Vec<u8>, rng: &mut Rng) {
    let fragments =
        ["\\u", "\\ud800", "\"", "[", "{", "null", "-", "1e999", "99999999999999999999", "/*"];
    let at = rng.usize(..=line.len());
    let end = rng.usize(at..=line.len().min(at + 8));
    match rng.u8(..4) {
        0 => line.truncate(at),
        1 => drop(line.drain(at..end)),
        2 => drop(line.splice(at..end, [rng.u8(..)])),
        _ => drop(line.splice(at..at, fragments[rng.usize(..fragments.len())].bytes())),
    }
}

fn fuzz<T: Message + PartialEq + std::fmt::Debug>(make: fn(&mut Rng) -> T) {
    let mut rng = Rng::with_seed(9);
    for _ in 0..2000 {
        let message = make(&mut rng);
        let mut line = encode(&message).into_bytes();
        assert!(!line.contains(&b'\n'), "{message:?} is more than a line");
        assert_eq!(decode(&line).as_ref(), Ok(&message));
        for _ in 0..3 {
            mutate(&mut line, &mut rng);
            assert!(decode::<T>(&line).ok().is_none_or(|read| read == message));
        }
    }
}

#[test]
fn requests_survive_the_trip_and_damage_is_an_error() {
    fuzz(request);
}

#[test]
fn results_survive_the_trip_and_damage_is_an_error() {
    fuzz(result);
}

#[test]
fn replies_survive_the_trip_and_damage_is_an_error() {
    fuzz(reply);
}

#[test]
fn another_version_is_named_whatever_it_says() {
    assert_eq!(decode::<Reply>(b"weaver 9.9.9 ???"), Err(WireError::Version("9.9.9".into())));
}

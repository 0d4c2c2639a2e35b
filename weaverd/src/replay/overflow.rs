//! Keeps every token short enough to paste: one that is not goes in a file, and is `@FILE`.

use std::path::PathBuf;
use std::{env, fs, io};

use super::Token;
use crate::report::write_atomically;

const LONGEST_TOKEN: usize = 4000;

/// The word that stands for a token on a command line.
pub fn pasteable(token: &Token) -> io::Result<String> {
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
    word_for(token, cache)
}

fn word_for(token: &Token, cache: Option<PathBuf>) -> io::Result<String> {
    let text = token.to_string();
    if text.len() <= LONGEST_TOKEN {
        return Ok(text);
    }
    let folder = cache.ok_or(io::ErrorKind::NotFound)?.join("weaver");
    let file =
        folder.join(format!("{:08x}-{}.token", crc32fast::hash(text.as_bytes()), text.len()));
    fs::create_dir_all(&folder)?;
    write_atomically(&file, (text + "\n").as_bytes())?;
    Ok(format!("@{}", file.display()))
}

/// The token that such a word stands for.
pub fn read_pasted(word: &str) -> Result<Token, String> {
    let text = match word.trim().strip_prefix('@') {
        None => word.to_owned(),
        Some(file) => fs::read_to_string(file).map_err(|error| {
            format!("cannot read {file:?}: {error}; copy it from the machine that made the report")
        })?,
    };
    text.parse().map_err(|error: super::TokenError| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::{Segment, ThreadId};

    #[test]
    fn a_long_token_goes_in_a_file_and_comes_back_whole() {
        let (cache, mut token) = (tempfile::tempdir().unwrap(), Token::default());
        assert_eq!(word_for(&token, None).unwrap(), token.to_string());
        let segment = |steps| Segment { thread: ThreadId(1), steps, stall: Default::default() };
        (token.schedule.segments, token.checks) = ((0..5000).map(segment).collect(), vec![0; 5000]);
        let word = word_for(&token, Some(cache.path().into())).unwrap();
        assert!(word.len() < LONGEST_TOKEN, "{word}");
        assert_eq!(read_pasted(&word), Ok(token));
    }
}

//! Finds the `weaverd` command.

use std::env;
use std::path::{Path, PathBuf};

use crate::protocol::VERSION;

/// The `weaverd` for a test binary: the one that `WEAVERD` names, else one in the test's target
/// folder, else one on `PATH`. The error says what to do.
pub(super) fn find(test_binary: &Path) -> Result<PathBuf, String> {
    if let Some(named) = env::var_os("WEAVERD").filter(|named| !named.is_empty()) {
        let named = PathBuf::from(named);
        let bare_name = named.components().count() == 1;
        let found = Some(named.clone()).filter(|path| path.is_file());
        return match found.or_else(|| on_path(&named).filter(|_| bare_name)) {
            Some(found) => Ok(Path::new(".").join(found)),
            None => Err(format!(
                "WEAVERD is set to {}, which is not a file.\nCorrect it, or unset it and run: {}",
                named.display(),
                install_command()
            )),
        };
    }
    in_target_folder(test_binary).or_else(|| on_path(Path::new("weaverd"))).ok_or_else(|| {
        format!(
            "the weaverd command was not found in WEAVERD, the target folder or PATH.\n\
             Install it with: {}",
            install_command()
        )
    })
}

/// The command that installs the `weaverd` that matches this client.
pub(super) fn install_command() -> String {
    // A client from a path or from git has weaverd's source beside it.
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("weaverd");
    if source.join("Cargo.toml").is_file() {
        let quoted = source.display().to_string().replace('\'', r"'\''");
        format!("cargo install --locked --path '{quoted}'")
    } else {
        format!("cargo install --locked weaverd --version {VERSION}")
    }
}

/// Looks beside `target/PROFILE/deps/TEST`, and then in the other standard profiles.
fn in_target_folder(test_binary: &Path) -> Option<PathBuf> {
    let folder = test_binary.parent()?;
    let nested = folder.ends_with("deps") || folder.ends_with("examples");
    let profile = if nested { folder.parent()? } else { folder };
    [profile.to_owned(), profile.with_file_name("release"), profile.with_file_name("debug")]
        .into_iter()
        .map(|folder| folder.join("weaverd"))
        .find(|path| path.is_file())
}

fn on_path(name: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|p| p.is_file())
}

//! The `weaverd` command.

fn main() -> std::process::ExitCode {
    weaverd::cli::main()
}

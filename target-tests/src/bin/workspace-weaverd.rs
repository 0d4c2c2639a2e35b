//! The `weaverd` command, built again here so that cargo provides it to this package's tests.

fn main() -> std::process::ExitCode {
    weaverd::cli::main()
}

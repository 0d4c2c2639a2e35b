//! The `weaverd` command.

fn main() {}

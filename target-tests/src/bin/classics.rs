//! Runs one classic as a whole program: `classics NAME buggy|fixed`.

use target_tests::classics::{self, Twin};

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let twin = if args[2] == "buggy" { Twin::Buggy } else { Twin::Fixed };
    match args[1].as_str() {
        "put_if_absent" => classics::put_if_absent(twin),
        "lost_update" => classics::lost_update(twin),
        "lock_order" => classics::lock_order(twin),
        "lost_wakeup" => classics::lost_wakeup(twin),
        other => panic!("there is no classic named {other}"),
    }
}

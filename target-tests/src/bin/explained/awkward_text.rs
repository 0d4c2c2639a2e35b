//! Puts markup, quotes, control bytes and invalid UTF-8 wherever a report shows a program's words.

use std::io::{Write, stderr};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

static COUNT: AtomicU32 = AtomicU32::new(0);

fn add() {
    let seen = COUNT.load(SeqCst); // </script><img src=x onerror="document.title='source'">
    COUNT.store(seen + 1, SeqCst); // ]]> <!-- &amp; %0A
}

pub fn run() {
    let other = thread::Builder::new().name("</script>\"'\x1b\n".into()).spawn(add).unwrap();
    add();
    other.join().unwrap();
    stderr().write_all(b"raw \xff\xfe\x00\x07\n::error::forged\n").unwrap();
    let markup = "</script><img src=x onerror=\"document.title='message'\">";
    assert!(COUNT.load(SeqCst) == 2, "{markup} ]]> 100% \x1b[2J\x01\u{ffff}\n::stop-commands::x");
}

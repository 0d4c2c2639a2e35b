//! A caught panic is no failure, unless the program is built to abort on one.

fn main() {
    let worker = std::thread::spawn(|| panic!("on purpose"));
    assert!(worker.join().is_err());
}

//! A worker panics before it answers, so its caller waits for ever.

use std::sync::mpsc;
use std::thread;

pub fn run() {
    let (sender, receiver) = mpsc::channel::<u8>();
    let answer = sender.clone();
    thread::spawn(move || answer.send("many".parse().expect("a number")));
    receiver.recv().unwrap();
}

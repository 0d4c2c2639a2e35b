//! Twenty threads draw tickets without a lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

static NEXT_TICKET: AtomicU32 = AtomicU32::new(0);

fn draw() {
    let ticket = NEXT_TICKET.load(SeqCst);
    NEXT_TICKET.store(ticket + 1, SeqCst);
}

pub fn run() {
    let crowd: Vec<_> = (0..20).map(|_| thread::spawn(draw)).collect();
    crowd.into_iter().for_each(|customer| customer.join().unwrap());
    assert_eq!(NEXT_TICKET.load(SeqCst), 20);
}

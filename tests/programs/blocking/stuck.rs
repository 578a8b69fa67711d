//! A thread waits for a mutex that another holds.
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

static CACHE: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn lookup() {
    *CACHE.lock().unwrap() += 1;
}

#[inline(never)]
fn snapshot() -> thread::JoinHandle<()> {
    let _guard = CACHE.lock().unwrap();
    let reader = thread::spawn(lookup);

    thread::sleep(Duration::from_millis(700));
    reader
}

fn main() {
    snapshot().join().unwrap();
}

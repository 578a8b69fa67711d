// Rust's mutex, with data behind it that looks like the rest of one of glibc's, owner and all.
use std::sync::Mutex;
use std::{process, thread, time::Duration};

static GUARDED: Mutex<[u32; 8]> = Mutex::new([0; 8]);

fn main() {
    let mut guard = GUARDED.lock().unwrap();
    guard[0] = process::id();
    guard[1] = 1;
    let builder = thread::Builder::new().name("waiter".into());
    let waiter = builder.spawn(|| GUARDED.lock().unwrap()[0]).unwrap();
    thread::sleep(Duration::from_millis(900));
    drop(guard);
    waiter.join().unwrap();
}

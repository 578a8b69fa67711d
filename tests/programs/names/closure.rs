// Each line that is marked has the code of a function of its own.
use std::hint::black_box;

#[inline(never)]
fn call(function: impl Fn(u64) -> u64) -> u64 {
    black_box(function(black_box(1)))
}

fn main() {
    call(|n| {
        black_box(n * 3) // own
    });
    call(|n| {
        black_box(n ^ 5) // own
    });
    let first: &dyn Fn(u64) -> u64 = &|n| {
        n * 7 // own
    };
    let second: &dyn Fn(u64) -> u64 = &|n| {
        n ^ 9 // own
    };
    black_box(first)(black_box(second)(1));
}

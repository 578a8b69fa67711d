use std::hint::black_box;

struct Counter(u64);

impl Counter {
    #[inline(always)]
    fn step(&mut self, n: u64) {
        self.0 = black_box(self.0.wrapping_mul(31) ^ n);
    }
}

#[inline(never)]
fn spin(rounds: u64) -> u64 {
    let mut counter = Counter(1);
    (0..rounds).for_each(|n| counter.step(n));
    counter.0
}

fn main() {
    println!("{}", spin(black_box(10)));
}

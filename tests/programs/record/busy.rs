mod engine {
    pub struct Wheel(pub u64);

    impl Wheel {
        #[inline(never)]
        pub fn turn(&mut self) {
            for _ in 0..100_000_000u64 {
                unsafe { std::ptr::write_volatile(&mut self.0, 1) }
            }
        }
    }
}

fn main() {
    let mut wheel = engine::Wheel(0);
    wheel.turn();
    std::process::exit(wheel.0 as i32 - 1);
}

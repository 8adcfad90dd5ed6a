//! Rust names. With an argument N, main calls each function in its loop N times.

use std::hint::black_box;

mod store {
    use std::hint::black_box;

    pub struct Shelf(pub u64);

    pub trait Weigh {
        fn weigh(&self) -> u64;
    }

    impl Shelf {
        #[inline(never)]
        pub fn count(&self) -> u64 {
            black_box(self.0) + 1
        }
    }

    impl Weigh for Shelf {
        #[inline(never)]
        fn weigh(&self) -> u64 {
            black_box(self.0) + 2
        }
    }

    #[inline(never)]
    pub fn find(key: u64) -> u64 {
        black_box(key) + 3
    }

    #[inline(never)]
    pub fn keep<T>(value: T) -> T {
        black_box(value)
    }
}

fn main() {
    use store::Weigh;
    let times = std::env::args().nth(1).map_or(1, |n| n.parse().unwrap());
    for n in 0..times {
        let shelf = store::Shelf(n);
        black_box((shelf.count(), shelf.weigh(), store::find(n)));
        black_box((store::keep(n), store::keep(n as u8)));
    }
}

//! Functions whose symbols differ between legacy and v0 mangling. It is built without inlining.

pub trait Weigh {
    fn weigh<U: Into<u64>>(&self, unit: U) -> u64;

    fn tare(&self) -> u64 {
        1
    }
}

pub struct Shelf;

impl Weigh for Shelf {
    fn weigh<U: Into<u64>>(&self, unit: U) -> u64 {
        unit.into() + 2
    }
}

pub struct Cache<Key>(Key);

impl<Key: Copy> Cache<Key> {
    fn get(&self) -> Key {
        (|| self.0)()
    }
}

impl<Key> Weigh for Cache<Key> {
    fn weigh<U: Into<u64>>(&self, unit: U) -> u64 {
        unit.into() + 3
    }

    fn tare(&self) -> u64 {
        4
    }
}

mod far {
    impl super::Weigh for u8 {
        fn weigh<U: Into<u64>>(&self, unit: U) -> u64 {
            unit.into() + 5
        }
    }

    impl super::Shelf {
        pub fn count(&self) -> u64 {
            6
        }
    }
}

fn find<T: Into<u64>>(key: T) -> u64 {
    (|| key.into())()
}

fn main() {
    let weights = Shelf.weigh(1u8) + Cache(1u8).weigh(1u16) + 1u8.weigh(1u32);
    let tares = Shelf.tare() + Cache(1u8).tare();
    let found = find(Cache(1u8).get()) + find(Cache(1u32).get());
    std::hint::black_box(weights + tares + found + Shelf.count());
}

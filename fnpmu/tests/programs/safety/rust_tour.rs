//! Uses much of the standard library, and prints what it computes.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fmt::Write;
use std::hint::black_box;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

fn tour(round: u64) -> String {
    let mut text = String::new();
    let number = |index: u64| (index + round).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    let mut words: Vec<String> = (0..50).map(|index| format!("{:#x}é", number(index))).collect();
    words.sort();
    let mut by_length = BTreeMap::<usize, VecDeque<&str>>::new();
    for word in &words {
        by_length.entry(word.chars().count()).or_default().push_front(word);
    }
    let heap: BinaryHeap<u64> = (0..20).map(number).collect();
    let float: f64 = format!("{}.25e-3", number(1)).parse().unwrap();
    let address: SocketAddr = format!("[::{round}]:80").parse().unwrap();
    let path = Path::new(black_box("/a/b/../c.tar")).with_extension(&words[3]);
    let (parts, time) = (Vec::from_iter(path.components()), Duration::from_secs_f64(float));
    let joined = words.join(" ").to_uppercase().replace("0X", "-");
    let lossy = String::from_utf8_lossy(&joined.as_bytes()[..30]);
    write!(text, "{by_length:#?} {heap:?} {float:e} {float:.3} {address}").unwrap();
    write!(text, "{parts:?} {time:?} {lossy:>40} {:?}", joined.rfind("A")).unwrap();
    let caught = std::panic::catch_unwind(|| words[black_box(round as usize * 30)].len());
    write!(text, "{:?}", caught.ok()).unwrap();
    text
}

/// Takes the page fault of the kernel's first single step.
#[unsafe(no_mangle)]
#[inline(never)]
fn first_step() {
    black_box(());
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    black_box((0..4).map(tour).collect::<String>());
    println!("ready");
    std::io::stdin().lines().next();
    first_step();
    for round in 0..4 {
        println!("{}", tour(round));
    }
}

//! The demo's program: threads that cause a known number of page faults in each function.

#![expect(
    unsafe_code,
    reason = "it needs fresh pages, and symbols with plain names"
)]

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

pub const THREADS: u64 = 4;
const PAGES: usize = 21;

/// The page faults of one call of a function.
pub struct Answer {
    pub function: &'static str,
    pub total: u64,
    /// The faults outside the function's callees.
    pub own: u64,
}

pub const ANSWERS: [Answer; 3] = [
    Answer {
        function: "demo_request_21_pages",
        total: 21,
        own: 1,
    },
    Answer {
        function: "demo_touch_16_pages",
        total: 16,
        own: 16,
    },
    Answer {
        function: "demo_nap_and_4_pages",
        total: 4,
        own: 4,
    },
];

/// An anonymous mapping, in which the first touch of each page is one fault.
struct Pages {
    start: *mut u8,
    page_size: usize,
}

impl Pages {
    fn new() -> io::Result<Self> {
        let size = rustix::param::page_size();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), PAGES * size, access, MapFlags::PRIVATE)? };
        // SAFETY: the advice changes no contents. A kernel without huge pages refuses it.
        let _ = unsafe { madvise(start, PAGES * size, Advice::LinuxNoHugepage) };
        Ok(Self {
            start: start.cast(),
            page_size: size,
        })
    }

    #[inline(always)]
    fn touch(&self, pages: std::ops::Range<usize>) {
        for page in pages.start..pages.end.min(PAGES) {
            // SAFETY: the page is inside the mapping, which is never unmapped.
            unsafe { self.start.add(page * self.page_size).write_volatile(1) };
        }
    }

    fn discard(&self) -> io::Result<()> {
        let size = PAGES * self.page_size;
        // SAFETY: nothing refers to the contents.
        Ok(unsafe { madvise(self.start.cast(), size, Advice::LinuxDontNeed) }?)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn demo_touch_16_pages(pages: &Pages) {
    pages.touch(0..16);
}

/// Sleeps in the middle, so that other threads' faults on this CPU would show if they were counted.
#[unsafe(no_mangle)]
#[inline(never)]
fn demo_nap_and_4_pages(pages: &Pages) {
    pages.touch(16..18);
    thread::sleep(Duration::from_micros(500));
    pages.touch(18..20);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn demo_request_21_pages(pages: &Pages) {
    black_box(demo_touch_16_pages as fn(&Pages))(pages);
    black_box(demo_nap_and_4_pages as fn(&Pages))(pages);
    pages.touch(20..21);
}

/// Works from the first byte of standard input to its end, then prints how many requests it made.
pub fn run() -> Result<()> {
    let stop = AtomicBool::new(false);
    let work = || {
        let pages = Pages::new()?;
        let mut requests = 0u64;
        while !stop.load(Ordering::Relaxed) {
            black_box(demo_request_21_pages as fn(&Pages))(&pages);
            pages.discard()?;
            requests += 1;
        }
        io::Result::Ok(requests)
    };
    if io::stdin().read(&mut [0])? == 0 {
        return Ok(());
    }
    let requests = thread::scope(|scope| {
        let spawn = |number| {
            thread::Builder::new()
                .name(format!("worker-{number}"))
                .spawn_scoped(scope, work)
        };
        let workers: Vec<_> = (1..=THREADS).map(spawn).collect();
        let _ = io::stdin().read_to_end(&mut Vec::new());
        stop.store(true, Ordering::Relaxed);
        let join = |worker: io::Result<thread::ScopedJoinHandle<_>>| {
            worker?.join().unwrap_or(Err(io::ErrorKind::Other.into()))
        };
        workers.into_iter().map(join).sum::<io::Result<u64>>()
    })?;
    Ok(writeln!(io::stdout(), "{requests}")?)
}

//! 200 requests, each of which runs three futures. Every one is polled 3 times and faults 11 times.

use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

include!("pages.rs");

struct PendingOnce(bool);

impl Future for PendingOnce {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        match std::mem::replace(black_box(&mut self.0), true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

macro_rules! request {
    ($pages:expr, $first:expr, $second:expr) => {{
        fault($pages, $first);
        PendingOnce(false).await;
        fault($pages, $second);
        PendingOnce(false).await;
        fault($pages, 11 - $first - $second);
    }};
}

async fn inlined(pages: *mut u8) {
    fault(pages, 3);
    PendingOnce(false).await;
    fault(pages, 4);
    PendingOnce(false).await;
    fault(pages, 4);
}

#[inline(never)]
async fn spawned(pages: *mut u8) {
    request!(pages, 1, 2)
}

/// This is what `async_trait` makes of an `async fn`.
#[inline(never)]
fn boxed(pages: *mut u8) -> Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async move { request!(pages, 5, 1) })
}

#[inline(never)]
fn run(mut future: Pin<Box<dyn Future<Output = ()>>>) {
    let context = &mut Context::from_waker(Waker::noop());
    while black_box(future.as_mut()).poll(context).is_pending() {}
}

/// No `async fn`, though it holds a future.
#[inline(never)]
fn serve(pages: *mut u8) {
    run(Box::pin(async move {
        for _ in 0..200 {
            inlined(pages).await;
        }
    }));
    for _ in 0..200 {
        run(Box::pin(spawned(pages)));
        run(boxed(pages));
    }
}

fn main() {
    serve(set_up());
}

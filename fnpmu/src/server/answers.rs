//! Encoded answers, which the clients that ask for the same thing share.
//!
//! An answer lives only while some client is reading it. Clients that stall at different times hold
//! different answers, so the oldest are cut off when they take too much together.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, SizeHint};

/// The most that answers may take, beside the newest.
const MOST_OLDER_BYTES: usize = 32 << 20;
/// A connection has a copy of only this much.
const CHUNK_BYTES: usize = 32 << 10;

struct Encoded {
    length: usize,
    /// `None` once it has been cut off.
    bytes: Mutex<Option<Vec<u8>>>,
}

/// The answers that are being read, oldest first, each with what it is the answer to.
pub struct Answers<Key>(Vec<(Key, Weak<Encoded>)>);

impl<Key> Answers<Key> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn find(&self, is_wanted: impl Fn(&Key) -> bool) -> Option<Reader> {
        let (_, encoded) = self.0.iter().rfind(|(key, _)| is_wanted(key))?;
        encoded.upgrade().map(Reader::new)
    }

    pub fn add(&mut self, key: Key, bytes: Vec<u8>) -> Reader {
        let mut held_bytes = 0;
        self.0.reverse();
        self.0.retain(|(_, older)| {
            let Some(older) = older.upgrade() else {
                return false;
            };
            held_bytes += older.length;
            if held_bytes > MOST_OLDER_BYTES {
                *older.bytes.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
            held_bytes <= MOST_OLDER_BYTES
        });
        self.0.reverse();
        let encoded = Arc::new(Encoded {
            length: bytes.len(),
            bytes: Mutex::new(Some(bytes)),
        });
        self.0.push((key, Arc::downgrade(&encoded)));
        Reader::new(encoded)
    }
}

/// One client's place in an answer.
pub struct Reader {
    encoded: Arc<Encoded>,
    sent: usize,
}

impl Reader {
    fn new(encoded: Arc<Encoded>) -> Self {
        Self { encoded, sent: 0 }
    }
}

impl Iterator for Reader {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = (self.encoded.bytes.lock()).unwrap_or_else(PoisonError::into_inner);
        let Some(bytes) = bytes.as_ref() else {
            return Some(Err(io::Error::other("the client was too slow")));
        };
        let chunk = bytes[self.sent..].chunks(CHUNK_BYTES).next()?;
        self.sent += chunk.len();
        Some(Ok(Bytes::copy_from_slice(chunk)))
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.get_mut().next().map(|chunk| chunk.map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.encoded.length - self.sent) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_shared_while_it_is_read_and_the_oldest_are_cut_off() {
        let mut answers = Answers::new();
        let mut readers = [0, 1, 2, 3].map(|key| answers.add(key, vec![key; MOST_OLDER_BYTES / 2]));
        let first_bytes = readers.each_mut().map(|it| Some(it.next()?.ok()?[0]));
        assert_eq!(first_bytes, [None, Some(1), Some(2), Some(3)]);
        let again = answers.find(|key| *key == 2).unwrap();
        assert!(Arc::ptr_eq(&again.encoded, &readers[2].encoded));
        assert_eq!(again.flatten().flatten().count(), MOST_OLDER_BYTES / 2);
        drop(readers);
        assert!(answers.find(|_| true).is_none());
    }
}

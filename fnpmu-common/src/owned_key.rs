//! The key of a hash map that several targets share.

/// A key, with the [`crate::Settings::owner`] of the programs whose entry it is.
///
/// The owner takes only four bytes. A key then has at most three words if it had two, and six if it
/// had four, so it takes as many rounds to hash as before (`jhash2` in include/linux/jhash.h).
#[repr(C, packed)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes))]
pub struct OwnedKey<K> {
    pub key: K,
    pub owner: u32,
}

//! Maps errors to exit statuses.

/// The command line or configuration is wrong. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Returns 2 for bad usage, and 1 for anything else that kept fnpmu from measuring.
pub fn exit_status(error: &anyhow::Error) -> u8 {
    if error.chain().any(|cause| cause.is::<Usage>()) {
        2
    } else {
        1
    }
}

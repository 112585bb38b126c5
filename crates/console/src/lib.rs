//! What every command shares: its output, its exit status and its options.

#![forbid(unsafe_code)]

pub mod options;
pub mod output;

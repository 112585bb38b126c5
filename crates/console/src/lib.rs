//! What every command shares: its output, its exit status and its options.

pub mod options;
pub mod output;

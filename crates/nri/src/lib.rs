//! The NRI plugin: its protocol and its daemon.

#![forbid(unsafe_code)]

mod announced;
pub mod control;
mod daemon;
mod missed;
mod plugin;
mod protocol;

pub use daemon::Args;

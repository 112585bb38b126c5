//! The NRI plugin: its protocol and its daemon.

mod announced;
mod connection;
pub mod control;
mod daemon;
mod messages;
mod missed;
mod plugin;
mod wire;

pub use daemon::Args;

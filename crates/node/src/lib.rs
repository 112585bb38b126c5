//! What mountwarden knows and keeps on a node: its config, the host's facts, state and reports.

#![forbid(unsafe_code)]

pub mod cluster;
pub mod config;
mod daemon_socket;
mod evidence;
pub mod facts;
pub mod paths;
pub mod report;
pub mod runtime;
pub mod state;
mod symlinks;

pub use mountwarden_containers as running;
pub use mountwarden_sources::bundle;

//! What mountwarden knows and keeps on a node: its config, the host's facts, state and reports.

#![forbid(unsafe_code)]

pub mod bundle;
pub mod cluster;
pub mod config;
mod daemon_socket;
mod evidence;
pub mod facts;
pub mod paths;
pub mod report;
pub mod running;
pub mod runtime;
pub mod state;
mod symlinks;

//! What mountwarden knows and keeps on a node: its config, the host's facts, state and reports.

pub mod cluster;
mod config;
mod daemon_socket;
mod evidence;
mod facts;
pub mod paths;
mod report;
pub mod runtime;
pub mod state;
mod symlinks;

pub use config::policy_store::{InForce, Store};
pub use config::settings_file;
pub use config::snapshot::snapshot;
pub use facts::{Facts, now};
pub use mountwarden_containers as running;
pub use mountwarden_policy::Stage;
pub use mountwarden_sources::bundle::{Bundle, CONFIG_NAME};
pub use mountwarden_sources::policy_files;
pub use report::counters;
pub use report::journal::{Event, JOURNAL_SOCKET, SYSLOG_SOCKET, Subject};
pub use state::record::*;
pub use state::{LockedPod, agent_link, damage, refusals, stored};

//! What mountwarden knows and keeps on a node: its config, the host's facts, state and reports.

pub mod cluster;
pub mod counters;
mod daemon_socket;
mod evidence;
mod facts;
mod journal;
pub mod paths;
mod policy_store;
pub mod runtime;
pub mod settings_file;
mod snapshot;
pub mod state;
mod symlinks;

pub use facts::{Facts, now};
pub use journal::{Event, JOURNAL_SOCKET, SYSLOG_SOCKET, Subject};
pub use mountwarden_containers as running;
pub use mountwarden_policy::Stage;
pub use mountwarden_sources::bundle::{Bundle, CONFIG_NAME};
pub use mountwarden_sources::policy_files;
pub use policy_store::{InForce, Store};
pub use snapshot::snapshot;
pub use state::record::*;
pub use state::{LockedPod, agent_link, damage, refusals, stored};

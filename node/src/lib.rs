//! All that touches the node: policy files, host facts, mounts by descriptor, state, the journal.

pub mod acl;
pub mod agent_link;
pub mod bundle;
pub mod cleanup;
pub mod collected;
pub mod counters;
mod evidence;
pub mod facts;
pub mod fd;
pub mod files;
pub mod fuse_share;
pub mod gate;
pub mod journal;
pub mod leaks;
pub mod mount_table;
pub mod mounts;
pub mod paths;
pub mod policy_files;
pub mod policy_store;
pub mod process;
pub mod record;
pub mod refusals;
pub mod runtime;
pub mod settings_file;
pub mod state;
mod symlinks;
#[allow(unsafe_code)]
pub mod sys;
pub mod tree;
pub mod view;

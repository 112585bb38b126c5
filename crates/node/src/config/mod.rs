//! The admin's files in `/etc/mountwarden`, and their last valid copies.

pub mod policy_store;
pub mod settings_file;
pub mod snapshot;

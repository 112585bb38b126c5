//! Reads a decision's inputs from files, on any Unix: policies and bundles.

pub mod bundle;
pub mod imports;
pub mod policy_files;

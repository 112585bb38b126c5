//! Reads a decision's inputs from files, on any Unix: policies, ConfigMaps and bundles.

pub mod bundle;
pub mod chart;
pub mod imports;
pub mod policy_files;

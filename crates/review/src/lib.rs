//! The commands that read manifests, specs and policies, on any Unix.

pub mod check;
pub mod explain;
mod inputs;
pub mod machine;
pub mod policy;

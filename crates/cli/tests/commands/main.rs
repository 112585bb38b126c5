//! The commands that need no engine, run as an admin runs them.

mod check;
mod dependencies;
mod desk;
mod explain;
mod limits;
mod manifest_advice;
mod manifest_annotations;
mod manifest_custom;
mod manifest_forms;
mod manifest_rules;
mod manifest_workloads;
mod modules;
mod objects;
mod other_nodes;
mod policy;

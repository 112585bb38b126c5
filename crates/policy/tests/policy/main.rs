//! The policy crate through its public interface: text and specs in, decisions out.

mod annotations;
mod announced;
mod as_typed;
mod binds;
mod cluster;
mod engines;
mod evidence;
mod fields;
mod fixture;
mod grants;
mod identity;
mod merging;
mod mistakes;
mod modules;
mod peers;
mod plan;
mod properties;
mod rules;
mod schema;
mod settings;
mod supplies;

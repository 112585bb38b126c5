//! Judges a node's containers, running or not.

pub mod command;
pub mod containers;
mod journal;
pub mod running;
pub mod stopped;
mod this_node;

pub use this_node::ThisNode;

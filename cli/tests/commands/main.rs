//! The commands that need no engine, run as an admin runs them.

mod check;
mod desk;
mod explain;
mod limits;
mod modules;
mod other_nodes;
mod policy;

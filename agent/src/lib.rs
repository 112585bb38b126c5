//! The agent, and the `fusermount` that calls it from inside a container.

pub mod event_loop;
mod fuse;
pub mod fusermount;
mod heal;
mod jobs;
mod overlay_watch;
mod probe;
pub mod protocol;
mod prune;
mod volumes;

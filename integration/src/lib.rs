//! Throwaway nodes with real engines. This code is for tests, so it panics where a node misbehaves.

pub mod broker;
pub mod bundle;
pub mod cluster;
pub mod containerd;
mod cri;
pub mod driver;
pub mod image;
pub mod journal;
pub mod nginx;
pub mod node;
pub mod podman;
pub mod servers;
pub mod shell;
pub mod systemd;
mod volumes;
pub mod workload;

pub use bundle::Bundle;
pub use containerd::{Containerd, RunningContainer, RunningPod};
pub use driver::Driver;
pub use image::Image;
pub use journal::Journal;
pub use node::{Node, Way, on_node};
pub use podman::Podman;
pub use shell::{Daemon, Shell, assert_contains, eventually, read, sh, try_sh, write};
pub use workload::{Container, Mount, Pod, mount};

//! Linux primitives. Nothing here knows of a policy, a pod or mountwarden's own files.

pub mod acl;
mod credentials;
pub mod deadline;
pub mod fd;
mod host_mounts;
pub mod links;
mod mount_table;
pub mod mounts;
pub mod owners;
mod process;
pub mod selinux;
pub mod statmount;
#[allow(unsafe_code)]
pub mod sys;
pub mod tree;
pub mod visit;

pub use credentials::Credentials;
pub use host_mounts::HostMounts;
pub use mount_table::{Device, Location, Mount, MountTable, join};
pub use mountwarden_files as files;
pub use process::{IdMap, ProcDir, Process};

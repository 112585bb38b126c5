//! Linux primitives. Nothing here knows of a policy, a pod or mountwarden's own files.

pub mod acl;
pub mod credentials;
pub mod deadline;
pub mod fd;
pub mod host_mounts;
pub mod links;
pub mod mount_table;
pub mod mounts;
pub mod process;
pub mod statmount;
#[allow(unsafe_code)]
pub mod sys;
pub mod tree;

pub use mountwarden_files as files;

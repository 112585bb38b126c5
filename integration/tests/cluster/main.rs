//! mountwarden under a real kubelet. `scripts/test-cluster` runs these; see `docs/testing.md`.
//!
//! Tests start in the order of their names, and the modules' names keep those together that need
//! the worker in the same state. CI runs `differential` and `features`.

mod agreement;
mod chart;
mod debians_selinux;
mod differential;
mod evidence;
mod features {
    pub mod csi;
    mod fuse;
    mod fuse_under_apparmor;
    mod host_logs;
    mod refusals;
    mod unions;
}
mod hardened;
mod host_fuse;
mod kinds_of_container;
mod nri;
mod old_kernel;
mod restarts;
mod selinux;
mod setup {
    mod chart;
    mod fleet;
    mod package;
    mod rollout;
}
mod shop;
mod supplies;
mod two_nodes;

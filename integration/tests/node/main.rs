//! Each test runs on a throwaway node of its own, against real engines.

mod agreement;
mod collect;
mod csi;
mod differential;
mod endurance;
mod engine_binds;
mod escapes;
mod evidence;
mod full_disk;
mod fuse;
mod fuse_guards;
mod fuse_sharing;
mod harmless;
mod host_logs;
mod identity;
mod journal;
mod kills;
mod leaks;
mod ordinary_pods;
mod races;
mod released;
mod rules;
mod shim;
mod unions;
mod unions_shared;
mod wrong_input;

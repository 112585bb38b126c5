//! The installer, the packages and the daily commands, each on a throwaway node.

mod admin;
mod containerd;
mod daily;
mod damage;
mod failures;
mod files;
mod packages;
mod podman;
mod rollout;
mod settings;
mod systemd;

//! A Kubernetes cluster inside a throwaway node: a control plane, and a worker under qemu.
//!
//! `src/bin/cluster.rs` starts both, and runs the tests beside them. So one boot serves every test,
//! and a test says through [`on_guarded_worker`] and its kin what state it needs the worker in.

pub mod admission;
pub mod api;
mod control_plane;
mod engine;
mod guest;
pub mod helm;
pub mod manual;
mod namespace;
mod plugin;
mod pod;
pub mod second;
pub mod worker;

use std::io::Write;
use std::time::{Duration, Instant};

pub use api::Api;
pub use control_plane::ControlPlane;
pub use engine::Engine;
pub use guest::{Emulator, Guest, NAME as WORKER_NAME};
pub use namespace::{Namespace, manifest_path};
pub use plugin::{Plugin, plugin_info};
pub use pod::{Container, Pod};
pub use worker::{Worker, alone_on_bare_worker, alone_on_guarded_worker, on_guarded_worker};

/// For any one step. Under emulation on a busy machine, a batch of pods takes minutes.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Asks often at first, and then once a second, until `ask` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let patience = std::env::var("MOUNTWARDEN_WAIT_SECONDS").map(|it| it.parse().unwrap());
    let (started, patience) = (Instant::now(), patience.map_or(TIMEOUT, Duration::from_secs));
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < patience, "timed out waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(1)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(&format!("this: {what}"), || holds().then_some(()));
}

/// Says that a test, or a part of it, is for other guests. Unlike `skip`, this passes in CI.
pub fn not_on_this_guest(why: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread.name().unwrap_or_default());
}

//! Starts a cluster on a throwaway node, and runs a command beside it.
//!
//!     cluster EMULATOR_DIR GUEST_DIR COMMAND...

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use mountwarden_integration::cluster::{ControlPlane, Emulator, Worker, api};
use mountwarden_integration::node::main_on_node_within;

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [emulator, guest, program, args @ ..] = args.as_slice() else {
        eprintln!("usage: cluster EMULATOR_DIR GUEST_DIR COMMAND...");
        return 2.into();
    };
    main_on_node_within(3 * 3600, |node| {
        let started = Instant::now();
        let _emulator = Emulator::start(node, Path::new(emulator), Path::new(guest));
        let Some(mut control_plane) = ControlPlane::start(node) else { return false };
        control_plane.start_controllers();
        let versions = Worker::join(node).versions();
        eprintln!("Ready after {} s: {versions}", started.elapsed().as_secs());
        let mut command = Command::new(program);
        command.envs([("MOUNTWARDEN_EMULATOR", emulator), ("MOUNTWARDEN_GUEST", guest)]);
        command.args(args).env("KUBECONFIG", api::KUBECONFIG).status().unwrap().success()
    })
}

//! `mountwarden-agent`: serves FUSE, heals CSI volumes and prunes collected logs. All that it
//! knows is in the hook's records, so it can be killed and restarted at any time.

use std::process::ExitCode;

use mountwarden_actions::fuse::mounter;

const USAGE: &str = "usage: mountwarden-agent\nRuns in the foreground, as root, in the host's mount and PID namespaces.";

fn main() -> ExitCode {
    match std::env::args_os().nth(1) {
        None => {}
        Some(flag) if flag == "--version" || flag == "--help" => {
            let version = concat!("mountwarden-agent ", env!("CARGO_PKG_VERSION"));
            println!("{}", if flag == "--help" { USAGE } else { version });
            return ExitCode::SUCCESS;
        }
        Some(flag) if flag == mounter::ARGUMENT => {
            mounter::run();
            return ExitCode::FAILURE;
        }
        Some(_) => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    let Err(error) = mountwarden_agent::event_loop::run();
    eprintln!("mountwarden-agent: {error:#}");
    ExitCode::FAILURE
}

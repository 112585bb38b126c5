//! What the NRI plugin adds to an engine's start of an ordinary pod's container.

use std::thread::sleep;
use std::time::Duration;

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::BIN;
use mountwarden_integration::*;

use crate::crowd::{Crowd, NODES};
use crate::measure::{Target, beside, in_turns, milliseconds, trimmed_mean};

/// One engine serves both sides, so the plugin comes and goes, and stays for several starts.
const TURNS: usize = 60;
const STARTS_IN_A_TURN: usize = 5;
/// Past the plugin's look for the containers that it has missed.
const SETTLING: Duration = Duration::from_millis(300);

pub fn run(node: &Node) {
    let Some(nri) = Containerd::get_nri(node) else { return };
    write(CONFIG, Containerd::plain_config(node) + nri);
    let _daemon = Daemon::start("containerd", "containerd");
    let engine = Containerd::attach();
    println!("{}", sh("containerd --version | cut -d' ' -f1,3"));
    node.set_policy("version = 1\n\n[defaults]\nmode = \"enforce\"\n");
    node.mountwarden(&["install", "--nri", "--no-agent", "--force"]).outcome().unwrap();
    let _agent = node.start_agent();

    let pod = engine.pod(Pod { handler: Some(""), ..Pod::via(Way::Bare) });
    let volume = pod.csi_path("pv");
    sh("mkdir -p /srv/storage");
    let driver = Driver::mount("/srv/storage", &volume);
    let container = Container::hardened()
        .with(mount(&pod.empty_dir("scratch"), "/scratch"))
        .with(mount(&volume, "/data"));
    for (size, mounts) in NODES {
        let _crowd = Crowd::of(mounts);
        let mut times = [Vec::new(), Vec::new()];
        in_turns::<2>(TURNS, |side| {
            let plugin = (side == 0).then(|| start_plugin(node));
            sleep(SETTLING);
            times[side].extend((0..STARTS_IN_A_TURN).map(|_| {
                let mut app = None;
                let taken = milliseconds(|| app = Some(pod.start(&container)));
                let app = app.unwrap();
                assert_eq!(app.spec().to_string().contains("mountwarden-hook"), plugin.is_some());
                app.remove();
                taken
            }));
            0.0
        });
        let means = times.map(trimmed_mean);
        beside(&format!("a start through NRI, {size}"), means, "ms", Target::AtMost(1.03));
    }
    driver.crash_and_unmount();
    pod.delete();
    sh("rm -f /var/lib/mountwarden/installed.json");
}

fn start_plugin(node: &Node) -> Daemon {
    let plugin = Daemon::start("nri", &format!("{BIN}/mountwarden nri"));
    eventually("the plugin is connected", || {
        node.mountwarden(&["metrics"]).stdout.contains("mountwarden_nri_connected 1\n")
    });
    plugin
}

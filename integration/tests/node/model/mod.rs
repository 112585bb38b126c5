//! Each random pod runs twice: with mountwarden, and with the workarounds that it replaces. All that
//! its containers can observe must agree.
//!
//! A new feature joins by a field of `Scenario`, its two forms in `Run`, and the `Op`s that show it.

mod ops;
mod run;
mod scenario;

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{BIN, rounds};
use mountwarden_integration::*;
use run::{Run, Side};
use scenario::Scenario;

/// The workarounds run first, since a plugin sees every pod once `guard` has started it.
fn agree<T>(node: &Node, engine: &Containerd, ways: &[Pod], first: u64, guard: impl FnOnce() -> T) {
    let seeds = first..first + rounds(6, 150) as u64;
    let scenarios = Vec::from_iter(seeds.map(Scenario::new));
    let run = |pod: &Pod, side, scenario| Run::of(engine, pod.clone(), side, scenario);
    let expected = Vec::from_iter(scenarios.iter().map(|it| run(&ways[0], Side::Workaround, it)));
    let worked = expected.iter().flatten().filter(|line| line.contains("=> Ok")).count();
    assert!(worked * 2 > expected.concat().len(), "most steps fail: {expected:#?}");

    node.grant("fuse = true\nown_volumes = true\nsysctls = 'net.core.*'\ndevices = '/dev/radio'");
    let (_agent, _guard) = (node.start_agent(), guard());
    for ((scenario, expected), pod) in scenarios.iter().zip(expected).zip(ways.iter().cycle()) {
        let seen = run(pod, Side::Mountwarden, scenario);
        if let Some(at) = seen.iter().zip(&expected).position(|(seen, expected)| seen != expected) {
            let (before, way) = (expected[..at].join("\n"), pod.way);
            panic!(
                "{way:?}, {scenario}\n{before}\nexpected {}\nbut saw  {}",
                expected[at], seen[at]
            );
        }
    }
    eventually("nothing is left", || node.container_state().is_empty());
}

#[test]
fn under_the_shim_a_pod_sees_what_it_would_with_the_workarounds() {
    on_node(|node| agree(node, &Containerd::start(node), &Way::SHIMS.map(Pod::via), 0, || ()));
}

#[test]
fn under_the_hook_alone_a_pod_sees_what_it_would_with_the_workarounds() {
    let ways = [Way::HookRunc, Way::HookCrun].map(Pod::via);
    on_node(|node| agree(node, &Containerd::start(node), &ways, 1000, || ()));
}

#[test]
fn through_nri_a_pod_sees_what_it_would_with_the_workarounds() {
    on_node(|node| {
        let Some(nri) = Containerd::get_nri(node) else { return };
        write(CONFIG, Containerd::plain_config(node) + nri);
        let _daemon = Daemon::start("containerd", "containerd");
        let pod = Pod { handler: Some(""), ..Pod::via(Way::Bare) };
        agree(node, &Containerd::attach(), &[pod], 2000, || {
            node.mountwarden(&["install", "--nri", "--no-agent", "--force"]).outcome().unwrap();
            let plugin = Daemon::start("nri", &format!("{BIN}/mountwarden nri"));
            eventually("the plugin is connected", || {
                node.mountwarden(&["metrics"]).stdout.contains("mountwarden_nri_connected 1\n")
            });
            plugin
        });
    });
}

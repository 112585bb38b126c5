//! `node.toml`.

use std::time::Duration;

use mountwarden_policy::{Engine, Settings};

use crate::fixture::*;

fn parse(text: &str) -> Result<Settings, String> {
    Settings::parse(&source("node.toml", text)).map_err(|problem| problem.to_string())
}

#[test]
fn every_key_is_optional_and_every_key_is_read() {
    assert_eq!(parse(""), Ok(Settings::default()));
    let text = "\u{feff}runtime = '/bin/crun'\r\nengine = 'CRIO'\r\nkubelet_root = '/data/kubelet/'
        cdi_dirs = ['/cdi']\napparmor = true\nselinux = true\nseed_max_size = 1_000\ncollect_max_size = '2 GiB'
        collect_retention = '7d'\nfuse_max_mounts = 4\nhandlers.nvidia = '/bin/nvidia'
        containerd_config = '/etc/cri.toml'";
    let expected = Settings {
        runtime: Some("/bin/crun".into()),
        handlers: [("nvidia".into(), "/bin/nvidia".into())].into(),
        engine: Some(Engine::CriO),
        kubelet_roots: vec!["/data/kubelet".into()],
        cdi_dirs: vec!["/cdi".into()],
        containerd_configs: vec!["/etc/cri.toml".into()],
        apparmor: true,
        selinux: true,
        seed_max_size: 1000,
        collect_max_size: 2 << 30,
        collect_retention: Duration::from_secs(7 * 86_400),
        fuse_max_mounts: 4,
    };
    assert_eq!(parse(text), Ok(expected));
}

#[test]
fn a_mistake_is_an_error_with_its_cause() {
    for (line, cause) in [
        ("kubelet_dir = '/a'", "\"kubelet_root\""),
        ("runtime = 'crun'", "must start with /"),
        ("seed_max_size = '1.5GiB'", "whole size"),
        ("seed_max_size = '99999999999GiB'", "whole size"),
        ("fuse_max_mounts = -1", "not negative"),
        ("collect_retention = '12'", "with its unit"),
    ] {
        assert_contains(&parse(line).unwrap_err(), &["node.toml:1: ", cause]);
    }
}

#[test]
fn the_runtimes_survive_a_mistake_elsewhere_in_the_file() {
    let wrong = source("node.toml", "runtime = '/bin/crun'\nengine = 'docker'");
    assert_eq!(Settings::salvage_runtimes(&wrong).runtime, Some("/bin/crun".into()));
}

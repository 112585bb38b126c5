//! The annotations that replace a root init container.

use mountwarden_policy::Rule::{Devices, HostPath, OwnPaths, Sysctls};
use mountwarden_policy::language::{compile, writer};
use mountwarden_policy::spec::DeviceNumber;
use serde_json::json;

use crate::fixture::*;

const CLAIM: &str = "/var/lib/kubelet/pods/uid-1/volumes/kubernetes.io~nfs/pv";

fn plan(case: &Case, policy: &str) -> Vec<String> {
    case.under(policy).plan.supplies().map(ToString::to_string).collect()
}

fn warnings(case: &Case, policy: &str) -> String {
    case.under(policy).warnings.into_iter().map(|it| it.message + "\n").collect()
}

fn owning(source: &str, options: &str) -> Case {
    Case::hardened().annotate("mountwarden/own-paths", "/data").bind(source, "/data", options)
}

#[test]
fn an_empty_dir_is_free_a_claim_needs_own_volumes_and_a_host_path_make_writable_too() {
    let own = "own_volumes = true\n";
    owning(&empty_dir("a"), "rw").passes("");
    owning(CLAIM, "rw").breaks(&grant("privileged = true"), &[OwnPaths]);
    owning(CLAIM, "rw").passes(&grant(own));

    let on_host = owning("/srv/app", "rw");
    let open = |access| format!("host_paths = {{ path = '/srv', {access} = true }}\n");
    on_host.breaks(&grant(own), &[HostPath, OwnPaths]);
    on_host.breaks(&grant(&(open("write") + own)), &[OwnPaths]);
    on_host.breaks(&grant(&open("make_writable")), &[OwnPaths]);
    on_host.passes(&grant(&(open("make_writable") + own)));
    on_host.on(|it| it.claimed = Some(Ok(vec!["/srv/app".into()]))).passes(&grant(own));
}

#[test]
fn root_and_a_reader_are_given_nothing_unless_root_is_named() {
    let as_root = owning(CLAIM, "rw").set("/process/user/uid", json!(0));
    for case in [as_root.clone(), owning(CLAIM, "ro")] {
        case.passes("");
        assert_eq!(plan(&case, &grant("profile = 'privileged'")), [""; 0]);
    }
    assert_eq!(warnings(&as_root, ""), "");
    assert_contains(&warnings(&owning(CLAIM, "ro"), ""), &["mounts a writable volume"]);
    let named = as_root.annotate("mountwarden/own-paths", "/data, app: //data/.");
    assert_eq!(plan(&named, &grant("own_volumes = true")), ["give \"/data\" to its user"]);
}

#[test]
fn under_audit_a_pod_starts_with_only_what_it_was_granted() {
    let case = owning(CLAIM, "rw")
        .annotate("mountwarden/devices", "/dev/net/tun, /dev/kvm")
        .annotate("mountwarden/sysctls", "vm.max_map_count=9, net.core.somaxconn=9");
    let policy = grant("mode = 'audit'\ndevices = '/dev/kvm'\nsysctls = '*'");
    assert_eq!(broken(&case.under(&policy)), [Devices, Sysctls, OwnPaths]);
    let wanted = ["give it the device \"/dev/kvm\"", "set net.core.somaxconn to \"9\""];
    assert_eq!(plan(&case, &policy), wanted);
}

#[test]
fn what_runs_or_redirects_something_can_never_be_granted() {
    for name in
        ["kernel.core_pattern", "kernel.modprobe", "fs.binfmt_misc.register", "vm.swappiness"]
    {
        let case = Case::pod().annotate("mountwarden/sysctls", &format!("{name}=1"));
        case.breaks(&grant("sysctls = '*'\nprivileged = true"), &[Sysctls]);
        assert_eq!(plan(&case, &grant("profile = 'privileged'")), [""; 0]);
        assert_contains(&warnings(&case, &grant("profile = 'privileged'")), &["is the node's"]);
        let text = grant(&format!("node_sysctls = {{ '{name}' = 1 }}"));
        let problem = compile(&[source("p", text)]).unwrap_err()[0].to_string();
        assert_contains(&problem, &["p:4", "cannot be granted", "vm.max_map_count"]);
    }
}

#[test]
fn a_limit_may_go_to_the_most_that_any_grant_allows_however_that_is_spelled() {
    let asking =
        |value| Case::pod().annotate("mountwarden/sysctls", &format!("vm.max_map_count={value}"));
    for spelled in [
        "node_sysctls = { \"vm.max_map_count\" = 1_000 }",
        "node_sysctls = { vm.max_map_count = 1000 }",
        "node_sysctls.'vm/max_map_count' = 1000",
        "[grant.node_sysctls]\nvm.max_map_count = 1000",
    ] {
        let lower = grant("node_sysctls.vm.max_map_count = 5").replace("test", "lower");
        let text = lower + &grant(spelled);
        asking(1000).passes(&text);
        assert_contains(&asking(1001).reason(&text), &["at most 1000", "node_sysctls"]);
    }
    let needs = asking(1001).under(&grant("sysctls = '*'")).needs();
    assert_eq!(writer::allowance(&needs), ["node_sysctls = { \"vm.max_map_count\" = 1001 }"]);
}

#[test]
fn a_privileged_container_needs_no_device_and_a_sandbox_is_not_refused_for_an_annotation() {
    let asking = Case::pod().annotate("mountwarden/devices", "/dev/net/tun").on(|it| {
        _ = it
            .devices
            .insert("/dev/net/tun".into(), DeviceNumber { block: false, major: 10, minor: 200 })
    });
    assert_eq!(asking.under(&grant("devices = '/dev/net/*'")).plan.devices().count(), 1);
    assert_eq!(plan(&asking.clone().privileged(), &grant("privileged = true")), [""; 0]);
    asking.annotate("mountwarden/sysctls", "vm.max_map_count=9").sandbox().passes("");
}

#[test]
fn an_entry_that_is_not_well_formed_does_nothing_and_is_named() {
    let too_long = "/dev/a,".repeat(300);
    for (key, value, cause) in [
        ("sysctls", "net.core.somaxconn", "is not NAME=VALUE"),
        ("sysctls", "net.core.somaxconn: 5", "is not NAME=VALUE"),
        ("sysctls", "net/../kernel/core_pattern=|/x", "is not NAME=VALUE"),
        ("sysctls", "net.core.somaxconn=1\n2", "is not NAME=VALUE"),
        ("sysctls", "vm.max_map_count=262k", "a plain number"),
        ("devices", "tun", "is not /dev/NAME"),
        ("devices", "/etc/shadow", "is not /dev/NAME"),
        ("devices", "/dev/net/../mem", "is not /dev/NAME"),
        ("devices", "vpn:/dev/net/tun", "no container named \"vpn\""),
        ("devices", &too_long, "limit of 2048 characters"),
        ("own-paths", "data", "is not /PATH"),
    ] {
        let case = Case::hardened().annotate(&format!("mountwarden/{key}"), value);
        let policy = grant("profile = 'privileged'");
        assert_eq!(plan(&case, &policy), [""; 0], "{value}");
        assert_contains(&warnings(&case, &policy), &[&format!("ignored mountwarden/{key}"), cause]);
    }
}

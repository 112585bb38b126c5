//! Each rule with a container that it refuses and a near neighbour that it allows.

use mountwarden_policy::Rule::*;
use mountwarden_policy::spec::{DeviceNumber, parse_json};
use mountwarden_policy::{HostNamespace, decide_exec};
use serde_json::json;

use crate::fixture::*;

const ANYTHING: &str = "profile = 'privileged'\npropagation = 'bidirectional'";

#[test]
fn an_ordinary_container_of_each_engine_passes() {
    for case in [Case::pod(), Case::cri_o(), Case::standalone(), Case::hardened()] {
        case.passes("");
    }
}

#[test]
fn privileged_stands_for_all_that_comes_with_it() {
    let case = Case::pod().privileged().device("/dev/sda", "b", 8, 0);
    case.breaks("", &[Privileged]);
    case.passes(&grant("privileged = true"));
    case.bind("/etc", "/host", "ro").breaks(&grant("privileged = true"), &[HostPath]);
}

#[test]
fn privileged_is_told_without_the_hosts_devices_and_from_all_capabilities() {
    Case::pod().all_capabilities().unmasked().writable_sys().breaks("", &[Privileged]);
    Case::pod().all_capabilities().breaks("", &[Capabilities]);
    Case::pod().all_capabilities().passes(&grant("capabilities = 'ALL'"));
    Case::pod().privileged().breaks(&grant("capabilities = 'ALL'"), &[Privileged]);
}

#[test]
fn an_extra_capability_counts_in_every_set() {
    for set in ["bounding", "effective", "inheritable", "permitted", "ambient"] {
        let with = |name| Case::pod().push(&format!("/process/capabilities/{set}"), json!(name));
        with("CAP_NET_RAW").passes("");
        with("CAP_NET_ADMIN").breaks("", &[Capabilities]);
        with("CAP_NET_ADMIN").breaks(&grant("capabilities = 'SYS_TIME'"), &[Capabilities]);
        with("CAP_NET_ADMIN").passes(&grant("capabilities = 'NET_ADMIN'"));
    }
}

#[test]
fn a_mistyped_capability_is_called_so() {
    assert_contains(&Case::pod().capability("NET_ADMN").reason(""), &["no such capability"]);
}

#[test]
fn a_missing_namespace_is_the_hosts() {
    for kind in ["network", "pid", "ipc", "mount"] {
        let case = Case::pod().without_namespace(kind);
        case.breaks("", &[HostNamespaces]);
        case.passes(&grant(&format!("host_namespaces = '{kind}'")));
    }
    Case::pod().without_namespace("uts").passes("");
}

#[test]
fn joining_a_sandboxs_namespace_counts_only_if_that_is_the_hosts() {
    let joined = json!({"type": "network", "path": "/proc/7/ns/net"});
    let case = Case::pod().without_namespace("network").push("/linux/namespaces", joined);
    case.passes("");
    case.on(|host| host.sandbox_shares.push(HostNamespace::Network)).breaks("", &[HostNamespaces]);
}

#[test]
fn the_hosts_shared_memory_comes_with_its_ipc_namespace_alone() {
    let case = Case::pod().bind("/dev/shm", "/dev/shm", "rw");
    case.breaks("", &[HostPath]);
    case.without_namespace("ipc").passes(&grant("host_namespaces = 'ipc'"));
}

#[test]
fn devices_that_open_the_host_need_a_grant_and_a_gpu_does_not() {
    Case::pod().device("/dev/nvidia0", "c", 195, 0).device("/dev/ttyS0", "c", 4, 64).passes("");
    for (path, kind, major, minor) in [
        ("/dev/sda", "b", 8, 0),
        ("/dev/mem", "c", 1, 1),
        ("/dev/kmsg", "c", 1, 11),
        ("/dev/nvme0", "c", 245, 0),
    ] {
        let case = Case::pod().device(path, kind, major, minor);
        case.breaks("", &[Devices]);
        case.breaks(&grant("devices = '/dev/sdb*'"), &[Devices]);
        case.passes(&grant(&format!("devices = '{path}*'")));
        case.on(|host| host.cdi.push(path.into())).passes("");
    }
}

#[test]
fn a_pods_own_block_volume_passes_and_the_next_disk_does_not() {
    let attached = DeviceNumber { block: true, major: 8, minor: 16 };
    let node = Case::pod().on(|host| host.block_volumes.push(attached));
    node.clone().device("/dev/data", "b", 8, 16).passes("");
    node.device("/dev/data", "b", 8, 32).breaks("", &[Devices]);
}

#[test]
fn a_device_rule_counts_without_a_node_unless_it_allows_only_mknod() {
    let with = |rule| Case::pod().push("/linux/resources/devices", rule);
    with(json!({"allow": true, "access": "rwm"})).breaks("", &[Devices]);
    with(json!({"allow": true, "type": "c", "major": 1, "access": "r"})).breaks("", &[Devices]);
    with(json!({"allow": true, "type": "b", "major": 8, "minor": 0})).breaks("", &[Devices]);
    with(json!({"allow": true, "type": "b", "access": "m"})).passes("");
    with(json!({"allow": true, "type": "c", "major": 136, "access": "rwm"})).passes("");
}

#[test]
fn an_open_proc_or_sys_passes_only_in_a_user_namespace_that_hides_root() {
    let second_proc = json!({"type": "proc", "source": "proc", "destination": "/mnt"});
    for case in [
        Case::pod().unmasked(),
        Case::pod().writable_sys(),
        Case::pod().push("/mounts", second_proc),
    ] {
        case.breaks("", &[UnmaskedProc]);
        case.passes(&grant("waive = 'unmasked-proc'"));
        case.clone().user_namespace(0).breaks("", &[UnmaskedProc]);
        case.user_namespace(100_000).passes("");
    }
}

#[test]
fn a_sysctl_outside_the_safe_list_needs_a_grant_in_either_spelling() {
    let with = |name: &str| Case::pod().sandbox().set("/linux/sysctl", json!({name: "1"}));
    with("net/ipv4/tcp_syncookies").passes("");
    for name in ["net.core.somaxconn", "net/core/somaxconn"] {
        with(name).breaks("", &[Sysctls]);
        with(name).breaks(&grant("sysctls = 'net.ipv4.*'"), &[Sysctls]);
        with(name).passes(&grant("sysctls = 'net.core.*'"));
    }
}

#[test]
fn only_container_types_of_selinux_pass() {
    let with = |kind| {
        Case::cri_o()
            .set("/process/selinuxLabel", json!(format!("system_u:system_r:{kind}:s0:c1,c2")))
    };
    for kind in ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"] {
        with(kind).passes("");
    }
    with("spc_t").breaks("", &[SecurityModule]);
    with("spc_t").passes(&grant("waive = 'security-module'"));
}

#[test]
fn a_custom_selinux_user_or_role_is_named_even_with_a_container_type() {
    for (label, named) in [
        ("unconfined_u:system_r:container_t:s0", "user \"unconfined_u\""),
        ("system_u:unconfined_r:container_t:s0", "role \"unconfined_r\""),
    ] {
        let case = Case::cri_o().set("/process/selinuxLabel", json!(label));
        assert_contains(&case.reason(""), &["[security-module]", named]);
        case.passes(&grant("waive = 'security-module'"));
    }
}

#[test]
fn an_selinux_label_is_wanted_where_the_node_gives_one_and_no_granted_namespace_drops_it() {
    let under_selinux = |mut case: Case| {
        case.settings.selinux = true;
        case
    };
    Case::cri_o().passes("");
    let (pod, standalone) = (under_selinux(Case::cri_o()), under_selinux(Case::standalone()));
    assert_contains(&pod.reason(""), &["[security-module]", "no SELinux label"]);
    pod.passes(&grant("waive = 'security-module'"));
    pod.clone().privileged().passes(&grant("privileged = true"));
    pod.clone().set("/process/selinuxLabel", json!("system_u:system_r:container_t:s0")).passes("");
    for kind in ["network", "pid", "ipc"] {
        let granted = grant(&format!("host_namespaces = '{kind}'"));
        pod.breaks(&granted, &[SecurityModule]);
        pod.clone().without_namespace(kind).passes(&granted);
        pod.clone().without_namespace(kind).breaks("", &[HostNamespaces]);
    }
    standalone.clone().without_namespace("pid").breaks("", &[HostNamespaces]);
    standalone.without_namespace("network").breaks("", &[HostNamespaces, SecurityModule]);
}

#[test]
fn an_apparmor_profile_is_wanted_only_where_the_node_applies_one() {
    for (profile, expected) in
        [("", &[SecurityModule][..]), ("unconfined", &[SecurityModule]), ("crio-default", &[])]
    {
        let mut case = Case::pod().set("/process/apparmorProfile", json!(profile));
        case.passes("");
        case.settings.apparmor = true;
        case.breaks("", expected);
    }
}

#[test]
fn a_restore_needs_the_privileged_profile_itself() {
    let case = Case { restoring: true, ..Case::pod() };
    case.breaks("", &[Restore]);
    case.breaks(&grant("privileged = true"), &[Restore]);
    case.passes(&grant("profile = 'privileged'"));
}

#[test]
fn propagation_is_held_to_the_most_allowed_on_a_mount_and_on_the_root() {
    let none = "[defaults]\npropagation = 'none'";
    Case::pod().bind(&empty_dir("a"), "/a", "rprivate").passes(none);
    for case in [
        Case::pod().bind(&empty_dir("a"), "/a", "rslave"),
        Case::pod().set("/linux/rootfsPropagation", json!("rslave")),
    ] {
        case.passes("");
        case.breaks(none, &[Propagation]);
    }
}

#[test]
fn bidirectional_needs_both_its_grant_and_a_privileged_container() {
    let plain = Case::pod().bind(&empty_dir("a"), "/a", "rshared");
    let privileged = plain.clone().privileged();
    privileged.breaks(&grant("profile = 'privileged'"), &[Propagation]);
    privileged.passes(&grant(ANYTHING));
    plain.breaks(&grant(ANYTHING), &[Propagation]);

    let reason = plain.reason("");
    assert!(reason.contains("without being privileged") && !reason.contains("grant"), "{reason}");
}

#[test]
fn a_shared_bind_that_cannot_reach_the_host_passes_outside_a_pod() {
    let cache = Case::standalone().bind("/srv/cache", "/cache", "shared");
    let root = |mode| cache.clone().set("/linux/rootfsPropagation", json!(mode));
    assert_eq!(cache.clone().bind("/srv/inner", "/cache/inner", "shared").under("").warnings, []);
    for case in [cache.clone(), root("rslave"), cache.clone().user_namespace(1000)] {
        case.passes("");
    }
    for case in [
        root("shared"),
        root("rshared"),
        // Without the `r`, the mounts below the root stay the host's peers.
        root("slave"),
        root("private"),
        cache.clone().without_namespace("mount"),
        cache.clone().user_namespace(1000).capability("SYS_ADMIN"),
        Case::standalone().bind("/srv/cache", "/cache", "shared,idmap"),
    ] {
        assert!(broken(&case.under("")).contains(&Propagation), "{}", case.spec);
    }
}

#[test]
fn no_grant_of_propagation_is_asked_for_where_it_would_not_be_enough() {
    let case = Case::pod().bind(&empty_dir("a"), "/a", "rslave");
    let needs = |case: Case| case.under("defaults.propagation = 'none'").needs().propagation;
    assert!(needs(case.clone()).is_some());
    assert_eq!(needs(case.bind(&empty_dir("b"), "/b", "rshared")), None);
}

#[test]
fn a_domain_name_passes_only_in_a_standalone_containers_own_uts_namespace() {
    let named = |case: Case| case.set("/linux/sysctl", json!({"kernel.domainname": "example"}));
    let in_hosts = Case::standalone().without_namespace("uts");
    let with = |uts| in_hosts.clone().push("/linux/namespaces", uts);
    named(with(json!({"type": "uts"}))).passes("");
    let joined = with(json!({"type": "uts", "path": "/proc/1/ns/uts"}));
    for case in [joined, in_hosts.clone(), Case::pod().sandbox()] {
        named(case).breaks("", &[Sysctls]);
    }
}

#[test]
fn recursive_read_only_allows_no_propagation_under_any_grant() {
    let with = |options| Case::pod().bind(&empty_dir("a"), "/a", options);
    with("rro,rslave").breaks(&grant(ANYTHING), &[Propagation]);
    with("rro,rprivate").passes("");
    with("ro,rslave").passes("");
}

#[test]
fn a_mount_beneath_a_bidirectional_one_warns_and_at_64_stacked_is_refused() {
    let with = |destination, stacked| {
        let outer = Case::pod().privileged().bind("/srv/plugins", "/plugins", "rshared");
        let case = outer.bind("/srv/socket", destination, "rw");
        case.on(|host| host.stacks = [("/srv/plugins/csi".into(), stacked)].into())
    };
    let policy = grant(ANYTHING);
    with("/plugins/csi", 63).passes(&policy);
    with("/plugins/csi", 64).breaks(&policy, &[MountLeak]);
    with("/plugins-csi", 64).passes(&policy);

    let warnings = with("/plugins/csi", 0).under(&policy).warnings;
    assert_contains(&warnings[0].message, &["\"/plugins/csi\"", "\"/plugins\""]);
    assert_eq!(with("/plugins-csi", 0).under(&policy).warnings, []);
}

#[test]
fn fuse_needs_a_grant_for_the_containers_that_the_annotation_names() {
    let with = |names| Case::pod().annotate("mountwarden/fuse", names);
    with("sidecar").passes("");
    for names in ["app", "sidecar, app", "*"] {
        with(names).breaks("", &[Fuse]);
        with(names).passes(&grant("fuse = true"));
        with(names).passes(&grant("profile = 'privileged'"));
    }
}

#[test]
fn the_restricted_profile_asks_for_what_baseline_does_not() {
    Case::hardened().passes(RESTRICTED);
    let root = Case::hardened().set("/process/user/uid", json!(0));
    root.clone().user_namespace(100_000).passes(RESTRICTED);
    for (case, rule) in [
        (root, RunAsRoot),
        (Case::hardened().capability("CHOWN"), Capabilities),
        (Case::hardened().set("/process/noNewPrivileges", json!(false)), PrivilegeEscalation),
        (Case::hardened().set("/linux/seccomp", json!(null)), Seccomp),
    ] {
        case.passes("");
        case.breaks(RESTRICTED, &[rule]);
        case.passes(&format!("{RESTRICTED}{}", grant("profile = 'baseline'")));
        let cure =
            if rule == Capabilities { "capabilities = 'CHOWN'" } else { rule.definition().grant };
        case.passes(&format!("{RESTRICTED}{}", grant(cure)));
    }
}

#[test]
fn a_sandbox_is_judged_on_namespaces_and_sysctls_alone() {
    let sandbox = Case::pod().sandbox().privileged().bind("/etc", "/host", "rw");
    sandbox.passes(RESTRICTED);
    sandbox.without_namespace("pid").breaks(RESTRICTED, &[HostNamespaces]);
}

#[test]
fn an_exec_is_judged_only_on_what_it_adds() {
    let running = Case::hardened().capability("NET_ADMIN");
    let judge = |exec: Case| {
        let process = parse_json(exec.spec["process"].to_string().as_bytes()).unwrap();
        broken(&running.with_container(|it| decide_exec(it, &process, &policy(RESTRICTED))))
    };
    assert_eq!(judge(running.clone()), []);
    assert_eq!(judge(running.clone().capability("SYS_ADMIN")), [Capabilities]);
    assert_eq!(judge(running.clone().set("/process/user/uid", json!(0))), [RunAsRoot]);
    let label = json!("system_u:system_r:spc_t:s0");
    assert_eq!(judge(running.clone().set("/process/selinuxLabel", label)), [SecurityModule]);
}

#[test]
fn a_refusal_lists_every_violation_on_one_line() {
    let case = Case::pod().capability("SYS_TIME").bind("/etc/a\nb", "/host", "ro");
    let reason = case.reason("");
    let parts = ["\"shop/web-1\"", "[capabilities]", "SYS_TIME", "[host-path]", r"/etc/a\nb"];
    assert_contains(&reason, &parts);
    assert_eq!(reason.lines().count(), 1);
}

//! Our own reader of specs, and our names for capabilities, beside the crates that others use.

use std::collections::BTreeSet;

use mountwarden_policy::capability;
use mountwarden_policy::spec::Spec;
use oci_spec::runtime as oci;
use serde_json::{Value, json};

use crate::fixture::Case;

#[test]
fn our_capabilities_are_the_kernels_and_our_defaults_the_engines() {
    let ours = BTreeSet::from_iter(capability::KNOWN.map(|name| format!("CAP_{name}")));
    assert_eq!(ours, caps::all().iter().map(ToString::to_string).collect());

    let base: oci::Spec = serde_json::from_value(Case::standalone().spec).unwrap();
    let set = base.process().as_ref().and_then(|it| it.capabilities().as_ref()).unwrap().bounding();
    let defaults = set.iter().flatten().map(|name| capability::normalise(&name.to_string()));
    let ours = capability::ENGINE_DEFAULT.iter().map(ToString::to_string);
    assert_eq!(BTreeSet::from_iter(ours), defaults.collect());
}

/// Every field that we read, each with a value that is not its default.
fn full_spec() -> Value {
    let map = json!([{"containerID": 0, "hostID": 7, "size": 9}]);
    let sets = json!({
        "bounding": ["CAP_BPF"], "effective": ["CAP_KILL"], "inheritable": ["CAP_CHOWN"],
        "permitted": ["CAP_LEASE"], "ambient": ["CAP_MKNOD"],
    });
    let id_mapped = json!({
        "destination": "/a", "type": "bind", "source": "/b", "options": ["rro", "rslave"],
        "uidMappings": map, "gidMappings": map,
    });
    Case::hardened()
        .user_namespace(100_000)
        .device("/dev/sda", "b", 8, 1)
        .push("/mounts", id_mapped)
        .push("/linux/namespaces", json!({"type": "time", "path": "/proc/9/ns/time"}))
        .set("/process/capabilities", sets)
        .set("/process/cwd", json!("/srv"))
        .set("/process/apparmorProfile", json!("profile"))
        .set("/process/selinuxLabel", json!("u:r:t:s0"))
        .set("/linux/sysctl", json!({"net.core.somaxconn": "1"}))
        .set("/linux/rootfsPropagation", json!("rslave"))
        .set("/linux/mountLabel", json!("u:r:file_t:s0"))
        .spec
}

#[test]
fn a_spec_that_oci_spec_has_read_and_written_says_the_same_to_us() {
    let theirs: oci::Spec = serde_json::from_value(full_spec()).unwrap();
    let ours = Spec::parse(&serde_json::to_vec(&theirs).unwrap()).unwrap();
    let (process, linux) = (theirs.process().as_ref().unwrap(), theirs.linux().as_ref().unwrap());
    macro_rules! same {
        ($($ours:expr => $theirs:expr,)+) => {$(
            let expected = json!($theirs);
            assert!(![json!(null), json!([]), json!(false)].contains(&expected), stringify!($theirs));
            assert_eq!(json!($ours), expected, stringify!($ours));
        )+};
    }
    fn each<'a, T: 'a>(all: impl IntoIterator<Item = &'a T>, show: impl Fn(&T) -> Value) -> Value {
        all.into_iter().map(show).collect()
    }
    let (sets, our_sets) = (process.capabilities().as_ref().unwrap(), &ours.process.capabilities);
    let rules = linux.resources().as_ref().unwrap().devices().iter().flatten();
    same! {
        ours.root.path => theirs.root().as_ref().unwrap().path(),
        ours.annotations => theirs.annotations(),
        each(&ours.hooks.create_runtime, |hook| json!(hook.path))
            => each(theirs.hooks().as_ref().unwrap().create_runtime().iter().flatten(), |hook| json!(hook.path())),
        each(&ours.mounts, |m| json!([m.destination, m.kind, m.source, m.options, m.is_id_mapped()]))
            => each(theirs.mounts().iter().flatten(), |m| json!([m.destination(), m.typ(), m.source(), m.options(), m.uid_mappings().is_some()])),
        ours.process.user.uid => process.user().uid(),
        ours.process.user.gid => process.user().gid(),
        ours.process.no_new_privileges => process.no_new_privileges(),
        ours.process.apparmor_profile => process.apparmor_profile(),
        ours.process.selinux_label => process.selinux_label(),
        our_sets.bounding => sets.bounding(),
        our_sets.effective => sets.effective(),
        our_sets.inheritable => sets.inheritable(),
        our_sets.permitted => sets.permitted(),
        our_sets.ambient => sets.ambient(),
        each(&ours.linux.namespaces, |it| json!([it.kind, it.path]))
            => each(linux.namespaces().iter().flatten(), |it| json!([it.typ(), it.path().clone().unwrap_or_default()])),
        each(&ours.linux.uid_mappings, |map| json!(map.host_id))
            => each(linux.uid_mappings().iter().flatten(), |map| json!(map.host_id())),
        each(&ours.linux.devices, |it| json!([it.path, it.kind, it.major, it.minor]))
            => each(linux.devices().iter().flatten(), |it| json!([it.path(), it.typ(), it.major(), it.minor()])),
        each(&ours.linux.resources.devices, |it| json!([it.allow, it.major, it.minor, it.access]))
            => each(rules, |it| json!([it.allow(), it.major(), it.minor(), it.access()])),
        Vec::from_iter(ours.linux.sysctl.keys()) => Vec::from_iter(linux.sysctl().as_ref().unwrap().keys()),
        ours.linux.masked_paths => linux.masked_paths(),
        ours.linux.readonly_paths => linux.readonly_paths(),
        ours.linux.rootfs_propagation => linux.rootfs_propagation(),
        ours.linux.cgroups_path => linux.cgroups_path(),
        ours.linux.mount_label => linux.mount_label(),
        ours.linux.seccomp.as_ref().unwrap().default_action => linux.seccomp().as_ref().unwrap().default_action(),
    }
}

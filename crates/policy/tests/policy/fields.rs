//! Every field of the runtime spec is one that we read, or one that is listed here as harmless.

use std::collections::BTreeSet;

use mountwarden_policy::{Rule, spec};
use oci_spec::runtime as oci;
use serde::Deserialize;
use serde::de::{Deserializer, Error, Visitor, value};
use serde_json::json;

use crate::fixture::{Case, assert_contains, grant};

/// Notes the keys that a struct asks for.
struct Keys<'a>(&'a mut BTreeSet<&'static str>);

impl<'de> Deserializer<'de> for Keys<'_> {
    type Error = value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, value::Error> {
        self.0.extend(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, value::Error> {
        Err(Error::custom("only the keys are wanted"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

fn keys<T>(read: impl FnOnce(Keys) -> Result<T, value::Error>) -> BTreeSet<&'static str> {
    let mut keys = BTreeSet::new();
    assert!(read(Keys(&mut keys)).is_err() && !keys.is_empty());
    keys
}

#[test]
fn oci_spec_has_no_field_that_is_neither_read_nor_known_to_be_harmless() {
    macro_rules! compare {
        ($($theirs:ident, $ours:ident: $($why:literal => $harmless:literal),*;)+) => {$(
            let theirs = keys(|keys| oci::$theirs::deserialize(keys));
            let ours = keys(|keys| spec::$ours::deserialize(keys));
            let harmless: &[&str] = &[$($harmless),*];
            let harmless = BTreeSet::from_iter(harmless.iter().flat_map(|it| it.split(' ')));
            assert_eq!(&theirs - &ours, harmless, "in {}", stringify!($theirs));
        )+};
    }
    compare! {
        Spec, Spec:
            "a label" => "ociVersion",
            "only in a UTS namespace of its own" => "hostname domainname",
            "runc and crun do not read them" => "solaris windows vm zos uidMappings gidMappings";
        Root, Rootfs: "its own files" => "readonly";
        Process, Process:
            "the tenant's own program" => "terminal consoleSize args commandLine env cwd",
            "its share of the node, which quotas bound"
                => "rlimits oomScoreAdj ioPriority scheduler execCPUAffinity";
        User, User: "its own files" => "umask", "for Windows" => "username";
        LinuxCapabilities, Capabilities:;
        Mount, Mount: "they come with uidMappings, which mark the mount" => "gidMappings";
        Hooks, Hooks:
            "only the node's config adds a hook" => "prestart createContainer startContainer poststart";
        Hook, Hook: "only the node's config adds a hook" => "args timeout";
        Linux, Linux:
            "no rule eases for a group" => "gidMappings",
            "its share of the node, which quotas bound" => "intelRdt memoryPolicy",
            "they change only what it sees" => "personality timeOffsets";
        LinuxResources, Resources:
            "its share of the node, which quotas bound"
                => "memory cpu pids blockIO hugepageLimits network rdma unified";
        LinuxDeviceCgroup, DeviceRule:;
        LinuxDevice, Device: "the device is judged, whoever may open it" => "fileMode uid gid";
        LinuxNamespace, Namespace:;
        LinuxIdMapping, IdMapping: "the host's root can only begin a range" => "containerID size";
        LinuxSeccomp, Seccomp:
            "a profile is the node's own file" => "architectures flags listenerPath listenerMetadata";
    }
}

#[test]
fn a_network_interface_of_the_hosts_needs_a_grant() {
    let case = Case::pod().set("/linux/netDevices", json!({"eth1": {"name": "fast"}}));
    case.breaks("", &[Rule::Devices]);
    assert_contains(&case.reason(""), &["network interface \"/sys/class/net/eth1\""]);
    assert_eq!(Vec::from_iter(case.under("").needs().devices), ["/sys/class/net/eth1"]);
    case.passes(&grant("devices = '/sys/class/net/eth*'"));
    case.breaks(&grant("devices = ['/sys/class/net/eth0', '/dev/*']"), &[Rule::Devices]);
}

#[test]
fn writable_cgroups_need_a_cgroup_namespace_or_a_grant() {
    for kind in ["cgroup", "cgroup2"] {
        let with = |options| {
            let mount = json!({"type": kind, "destination": "/c", "options": [options]});
            Case::pod().without_namespace("cgroup").push("/mounts", mount)
        };
        with("ro").passes("");
        let case = with("rw");
        case.breaks("", &[Rule::HostPath]);
        assert_contains(&case.reason(""), &["\"/sys/fs/cgroup\" writable", "a cgroup namespace"]);
        case.breaks(&grant("host_paths = '/sys/fs/cgroup'"), &[Rule::HostPath]);
        case.passes(&grant("host_paths = [{ path = '/sys/fs/cgroup', write = true }]"));
        case.clone().privileged().passes(&grant("privileged = true"));
        case.clone().user_namespace(100_000).passes("");
        case.clone().push("/linux/namespaces", json!({"type": "cgroup"})).passes("");
        let joined = json!({"type": "cgroup", "path": "/proc/1/ns/cgroup"});
        case.push("/linux/namespaces", joined).breaks("", &[Rule::HostPath]);
    }
}

//! The field that a developer has to change.

use std::collections::BTreeSet;
use std::path::Path;

use mountwarden_policy::sysctl::is_beyond_pods;
use mountwarden_policy::{
    Allowance, Propagation, RESTRICTED_VOLUME_TYPES, Rule, annotations, capability, clean, dotted,
};

use crate::field::{Position, Set};
use crate::forecast::{Subject, host_bind};
use crate::pod::Source;

fn at<T>(setting: Option<&Set<T>>) -> Option<Position> {
    setting.map(|set| set.place.clone())
}

/// The first field that breaks the rule. `needs` tells those that no grant covers.
pub fn place(subject: Subject, rule: Rule, needs: &Allowance) -> Position {
    let Subject { pod, container } = subject;
    let around = container.map_or(&pod.place, |container| &container.place);
    let child =
        |of: &Position, key| Position { line: of.line, field: format!("{}.{key}", of.field) };
    let missing = |key| Some(child(around, key));
    let place = match rule {
        Rule::Privileged => container.and_then(|it| at(it.privileged.as_ref())),
        Rule::HostProcess => at(subject.effective(|it| &it.host_process)),
        Rule::Capabilities | Rule::AddedCapabilities => container.and_then(|container| {
            let is_needed = |added: &&Set<String>| {
                let name = added.value.to_ascii_uppercase();
                needs.capabilities.contains(&name) || !capability::KNOWN.contains(&name.as_str())
            };
            at(container.added.iter().find(is_needed)).or_else(|| missing("capabilities.drop"))
        }),
        Rule::HostNamespaces => {
            at(pod.host_namespaces.iter().find(|it| needs.host_namespaces.contains(&it.value)))
        }
        Rule::HostPorts => container.and_then(|it| at(it.host_ports.first())),
        Rule::ProbeHost => container.and_then(|it| at(it.probe_hosts.first())),
        Rule::HostPath => host_path(subject, needs),
        Rule::UnmaskedProc => container.and_then(|it| at(it.unmasks_proc.as_ref())),
        Rule::Sysctls => {
            let mut own = pod.sysctls.iter().filter(|_| container.is_none());
            let is_blamed = |name: &String| needs.sysctls.contains(name) || is_beyond_pods(name);
            at(own.find(|it| is_blamed(&dotted(&it.value))))
                .or_else(|| at(pod.annotations.get(annotations::SYSCTLS)))
        }
        Rule::SecurityModule => {
            let selinux = subject.effective(|it| &it.selinux);
            at(selinux.filter(|it| it.value.unusual_parts().next().is_some()))
                .or_else(|| at(subject.unconfined_apparmor()))
        }
        Rule::UnconfinedSeccomp | Rule::Seccomp => {
            at(subject.effective(|it| &it.unconfined_seccomp)).or_else(|| missing("seccompProfile"))
        }
        Rule::Propagation | Rule::MountLeak => {
            let mounts = subject.mounts().map(|(mount, _)| mount);
            let propagating = mounts.filter(|it| it.value.propagation > Propagation::None);
            let widest = propagating.min_by_key(|it| std::cmp::Reverse(it.value.propagation));
            at(widest).map(|it| child(&it, "mountPropagation"))
        }
        Rule::Fuse => at(pod.annotations.get(annotations::FUSE)),
        Rule::Devices => at(pod.annotations.get(annotations::DEVICES)),
        Rule::OwnPaths => at(pod.annotations.get(annotations::OWN_PATHS)),
        Rule::VolumeTypes => at(pod.volumes.values().find(|volume| {
            matches!(&volume.value, Source::Other(it) if !RESTRICTED_VOLUME_TYPES.contains(&&**it))
        })),
        Rule::RunAsRoot => at(subject.effective(|it| &it.user).filter(|user| user.value == 0))
            .or_else(|| at(subject.effective(|it| &it.non_root)))
            .or_else(|| missing("runAsNonRoot")),
        Rule::PrivilegeEscalation => container
            .and_then(|it| at(it.may_escalate.as_ref()))
            .or_else(|| missing("allowPrivilegeEscalation")),
        Rule::Restore => None,
    };
    place.unwrap_or_else(|| around.clone())
}

fn host_path(subject: Subject, needs: &Allowance) -> Option<Position> {
    let needed = BTreeSet::from_iter(needs.host_paths.iter().map(|it| Path::new(&it.path)));
    let is_needed = |path: &Path| needed.contains(path);
    if subject.container.is_none() {
        let mut unmounted = subject.unmounted_host_paths();
        return at(unmounted.find(|(_, it)| is_needed(&clean(it))).map(|it| it.0));
    }
    at(subject.mounts().find_map(|(mount, volume)| {
        let Source::HostPath(path) = &volume?.value else { return None };
        volume.filter(|_| is_needed(&host_bind(path, &mount.value).requested))
    }))
}

//! What to write in place of an init container, or of a device's hostPath. Kubernetes' own answer
//! comes first. None of this changes a verdict.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_policy::annotations::{DEVICES, FUSE, OWN_PATHS, SYSCTLS, UNION_PATHS};
use mountwarden_policy::sysctl::{self, Setting};
use mountwarden_policy::{Rule, SAFE_SYSCTLS, clean, dotted, quoted, why_no_pod_sets};

use crate::chores::Chore;
use crate::forecast::{Subject, value};
use crate::judgement::Judgement;
use crate::pod::{Container, Mount, Pod, Source};

/// Most runtimes let every container open it, so its host path alone may do.
const TUN: &str = "/dev/net/tun";

impl<'a> Judgement<'a> {
    pub(crate) fn advise(&mut self) {
        let pod = &self.workload.pod;
        self.warn_of_the_nodes_sysctls(Subject { pod, container: None });
        for container in &pod.containers {
            let subject = Subject { pod, container: Some(container) };
            self.advise_on_devices(subject, container);
            let Some(chores) = &container.chores else { continue };
            let is_root = |it: &crate::Finding| {
                it.container == Some(&container.name) && it.violation.rule == Rule::RunAsRoot
            };
            let may_stay = self.findings.iter().any(is_root) && pod.host_namespaces.is_empty();
            let mut messages = BTreeSet::new();
            for chore in &chores.value {
                match chore {
                    Chore::Sysctl(setting) => _ = messages.insert(for_sysctl(pod, setting)),
                    Chore::Chown(paths) => messages.extend(for_chown(subject, paths, may_stay)),
                    Chore::Copy { from, to } => messages.extend(for_copy(pod, container, from, to)),
                }
            }
            self.advice
                .extend(messages.into_iter().map(|it| subject.note(&chores.place, None, it)));
        }
    }

    /// A grant lets these pass, and the kubelet then refuses the pod.
    fn warn_of_the_nodes_sysctls(&mut self, subject: Subject<'a>) {
        for set in &subject.pod.sysctls {
            let name = dotted(&set.value);
            let message = why_no_pod_sets(&name);
            let is_said = self.findings.iter().any(|it| it.violation.message.contains(&message));
            if sysctl::is_beyond_pods(&name) && !is_said {
                self.warnings.push(subject.note(&set.place, Some(Rule::Sysctls), message));
            }
        }
    }

    /// A host path shows a device, and the container's cgroup still keeps it shut.
    fn advise_on_devices(&mut self, subject: Subject<'a>, container: &'a Container) {
        let pod = subject.pod;
        let mounts =
            subject.mounts().filter(|(it, _)| pod.device_volumes.contains(&it.value.volume));
        for volume in mounts.filter_map(|(_, volume)| volume) {
            let Source::HostPath(path) = &volume.value else { continue };
            let path = clean(path).to_string_lossy().into_owned();
            let is_asked = pod.annotations.get(DEVICES).is_some_and(|it| it.value.contains(&path));
            let is_served = path == "/dev/fuse" && pod.annotations.contains_key(FUSE);
            if is_asked || is_served || container.devices.is_some() {
                continue;
            }
            let entry = quoted(format!("{}:{path}", container.name));
            let message = format!(
                "in place of this hostPath, which lets only a privileged container open the device, \
                 set the pod annotation {DEVICES}: {entry}, with a grant of devices = [{}]",
                quoted(&path)
            );
            self.advice.push(subject.note(&volume.place, None, message));
            let is_shut = value(container.privileged.as_ref()) != Some(true) && path != TUN;
            let own = self.findings.iter_mut().filter(|it| it.container == Some(&container.name));
            for finding in own.filter(|_| is_shut) {
                finding.violation.needs.host_paths.retain(|open| open.path != path);
            }
        }
    }
}

fn for_sysctl(pod: &Pod, setting @ Setting { name, value }: &Setting) -> String {
    let annotation = format!("the pod annotation {SYSCTLS}: {}", quoted(format!("{name}={value}")));
    let is_own = |kind| pod.host_namespaces.iter().all(|shared| shared.value != kind);
    let cure = match (setting.limit(), sysctl::namespace_of(name).is_some_and(is_own)) {
        (Some(limit), _) => format!(
            "set {annotation}, with a grant of node_sysctls = {{ {} = {limit} }}",
            quoted(name)
        ),
        (None, true) if SAFE_SYSCTLS.contains(&name.as_str()) => {
            format!("put {name} in the pod's securityContext.sysctls, which needs no grant")
        }
        (None, true) => format!(
            "put {name} in the pod's securityContext.sysctls if the kubelet allows that, or else \
             set {annotation}. Both need a grant of sysctls = [{}]",
            quoted(name)
        ),
        (None, false) => format!("have an admin set {name} on the node, since no pod may"),
    };
    format!("in place of its sysctl, {cure}")
}

/// Each mount of this volume that a container other than `init` can write.
fn users<'a>(
    pod: &'a Pod,
    init: &'a Container,
    volume: &'a str,
) -> impl Iterator<Item = (&'a Container, &'a Mount)> {
    // The main containers come last.
    let others = pod.containers.iter().rev().filter(|other| other.name != init.name);
    let mounts = others.flat_map(|other| other.mounts.iter().map(move |it| (other, &it.value)));
    mounts.filter(move |(_, mount)| mount.volume == volume && !mount.read_only)
}

/// With no path of its own, as after `find`, it is taken to mean every volume.
fn for_chown(subject: Subject, paths: &[PathBuf], may_stay: bool) -> Vec<String> {
    let advice = |(mount, volume): (&Mount, Option<&Source>)| {
        let at = clean(&mount.path);
        let is_meant = |path: &PathBuf| path.starts_with(&at) || at.starts_with(path);
        if mount.read_only || !(paths.is_empty() || paths.iter().any(is_meant)) {
            return None;
        }
        let (_, used) = users(subject.pod, subject.container?, &mount.volume).next()?;
        let own = format!("the pod annotation {OWN_PATHS}: {}", quoted(clean(&used.path)));
        let stay = if may_stay { ", or keep it and set hostUsers: false" } else { "" };
        let cure = match volume {
            Some(Source::HostPath(path)) => format!(
                "ask for a grant of host_paths = [{{ path = {}, make_writable = true }}], which \
                 lets the user write there. To own it too, set {own}, with own_volumes = true",
                quoted(clean(path))
            ),
            Some(Source::EmptyDir { .. }) => format!(
                "set the pod's securityContext.fsGroup{stay}. If the program must own the \
                 directory, set {own}"
            ),
            Some(source) if source.is_read_only() => return None,
            _ => format!(
                "set the pod's securityContext.fsGroup{stay}. Where that does not reach, or the \
                 program must own the directory, set {own}, with a grant of own_volumes = true"
            ),
        };
        Some(format!("in place of its chown, {cure}"))
    };
    subject
        .mounts()
        .map(|(it, volume)| (&it.value, volume.map(|it| &it.value)))
        .filter_map(advice)
        .collect()
}

/// Only for a copy of what the emptyDir then hides, in the same image.
fn for_copy(pod: &Pod, init: &Container, from: &Path, to: &Path) -> Option<String> {
    let target =
        init.mounts.iter().map(|it| &it.value).find(|it| to.starts_with(clean(&it.path)))?;
    let is_empty_dir = matches!(pod.volumes.get(&target.volume)?.value, Source::EmptyDir { .. });
    let mut users = users(pod, init, &target.volume);
    let hides = users.any(|(user, mount)| user.image == init.image && clean(&mount.path) == from);
    (is_empty_dir && hides).then(|| {
        format!("in place of its cp, set the pod annotation {UNION_PATHS}: {}", quoted(from))
    })
}

//! What each key of a grant covers, for the rules and for `suggest`.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use crate::{
    Allowance, Bind, Class, Container, HostPath, Rule, beneath, capability, clean, fits,
    for_namespace, names, quoted,
};

/// A function that follows only the links that no tenant can have made, such as `/var/run`.
type SystemLinks<'a> = &'a dyn Fn(&Path) -> PathBuf;

impl Allowance {
    /// Whether its profile, `privileged` or `waive` turns the whole rule off.
    pub(super) fn lifts(&self, rule: Rule) -> bool {
        let reach = &rule.definition().reach;
        self.profile > Some(reach.loosest_profile)
            || self.privileged && reach.exemption.is_some()
            || self.waive.contains(&rule)
    }

    pub(super) fn covers_capability(&self, name: &str) -> bool {
        self.capabilities.contains(name) || self.capabilities.contains(capability::ALL)
    }

    pub(super) fn covers_sysctl(&self, name: &str) -> bool {
        self.sysctls.iter().any(|pattern| fits(pattern, name))
    }

    pub(super) fn covers_limit(&self, name: &str, value: u64) -> bool {
        self.node_sysctls.get(name).is_some_and(|&most| value <= most)
    }

    pub(super) fn covers_device(&self, path: &Path, namespace: Option<&str>) -> bool {
        let mut patterns = self.devices.iter().filter_map(|it| for_namespace(it, namespace));
        patterns.any(|pattern| names(&pattern, path))
    }

    /// The host paths that it opens for writing, or for reading at least.
    /// A grant of `likely` itself comes first, so that many binds with a grant each take linear time.
    pub(super) fn opened(
        &self,
        write: bool,
        likely: &Path,
    ) -> impl Iterator<Item = &HostPath> + Clone + use<'_> {
        let path = likely.to_string_lossy().into_owned();
        let last = HostPath { path, write: true, make_writable: true };
        let (before, after) =
            (self.host_paths.range(..=&last), self.host_paths.range((Excluded(&last), Unbounded)));
        before.rev().chain(after).filter(move |open| open.write >= write)
    }

    pub(crate) fn made_writable(&self) -> impl Iterator<Item = &HostPath> + Clone {
        self.host_paths.iter().filter(|open| open.make_writable)
    }

    /// Whether another of its host paths gives all that `own` does.
    fn repeats(&self, own: &HostPath) -> bool {
        Path::new(&own.path).ancestors().filter_map(Path::to_str).any(|above| {
            let least = HostPath { path: above.into(), write: false, make_writable: false };
            let mut there = self.host_paths.range(least..).take_while(|it| it.path == above);
            there.any(|other| other != own && other.is_as_wide_as(own))
        })
    }

    /// The patterns of `make_writable`, past the system's links.
    fn logs(&self, namespace: Option<&str>, links: SystemLinks) -> Vec<PathBuf> {
        let patterns = self.make_writable.iter().filter_map(|it| for_namespace(it, namespace));
        patterns.filter_map(|pattern| in_real_dir(&pattern, links)).collect()
    }

    /// The part of these needs that `given` does not cover, with no path beneath another.
    pub fn without(&self, given: &Self, namespace: Option<&str>, links: SystemLinks) -> Self {
        let left = |rule, needs: &BTreeSet<String>, covers: &dyn Fn(&str) -> bool| {
            needs.iter().filter(|it| !given.lifts(rule) && !covers(it)).cloned().collect()
        };
        let logs = given.logs(namespace, links);
        let lacks_path = |need: &&HostPath| {
            let path = PathBuf::from(&need.path);
            let wide_enough = given.host_paths.iter().filter(|it| it.is_as_wide_as(need));
            !given.lifts(Rule::HostPath)
                && !self.repeats(need)
                && !logs.iter().any(|log| names(log, &path))
                && !any_beneath(&[path], wide_enough, namespace, links)
        };
        let shared = self.host_namespaces.difference(&given.host_namespaces);
        // Every key is named, so that a new one cannot be missed.
        Self {
            mode: self.mode.filter(|_| self.mode > given.mode),
            profile: self.profile.filter(|_| self.profile > given.profile),
            propagation: self.propagation.filter(|_| self.propagation > given.propagation),
            privileged: self.privileged && !given.lifts(Rule::Privileged),
            capabilities: left(Rule::Capabilities, &self.capabilities, &|name| {
                given.covers_capability(name)
            }),
            host_namespaces: shared
                .filter(|_| !given.lifts(Rule::HostNamespaces))
                .copied()
                .collect(),
            host_paths: self.host_paths.iter().filter(lacks_path).cloned().collect(),
            devices: left(Rule::Devices, &self.devices, &|path| {
                given.covers_device(path.as_ref(), namespace)
            }),
            sysctls: left(Rule::Sysctls, &self.sysctls, &|name| given.covers_sysctl(name)),
            node_sysctls: (self.node_sysctls.clone().into_iter())
                .filter(|(name, value)| {
                    !given.lifts(Rule::Sysctls) && !given.covers_limit(name, *value)
                })
                .collect(),
            fuse: self.fuse && !given.allows_fuse(),
            own_volumes: self.own_volumes && !given.own_volumes && !given.lifts(Rule::OwnPaths),
            make_writable: &self.make_writable - &given.make_writable,
            waive: self.waive.iter().copied().filter(|&rule| !given.lifts(rule)).collect(),
        }
    }
}

impl HostPath {
    fn is_as_wide_as(&self, other: &Self) -> bool {
        self.write >= other.write && self.make_writable >= other.make_writable
    }
}

/// Whether a bind is of the host's files, at or beneath one of the granted paths.
pub fn is_beneath_any<'a>(
    container: &Container,
    granted: impl Iterator<Item = &'a HostPath> + Clone,
    bind: &Bind,
) -> bool {
    is_any_beneath(container, granted, bind.host_names())
}

pub fn is_any_beneath<'a>(
    container: &Container,
    granted: impl Iterator<Item = &'a HostPath> + Clone,
    paths: &[PathBuf],
) -> bool {
    let links = &|path: &Path| container.host.follow_system_links(path);
    any_beneath(paths, granted, container.identity.namespace(), links)
}

/// Whether one of `paths` is at or beneath a granted one, as spelled or past the system's links.
fn any_beneath<'a>(
    paths: &[PathBuf],
    granted: impl Iterator<Item = &'a HostPath> + Clone,
    namespace: Option<&str>,
    links: SystemLinks,
) -> bool {
    let covers = |pattern: &Path| paths.iter().any(|path| beneath(pattern, path).is_some());
    let mut patterns = granted.filter_map(|open| for_namespace(&open.path, namespace));
    patterns.clone().any(|pattern| covers(&pattern))
        || !paths.is_empty() && patterns.any(|it| covers(&clean(links(&it))))
}

fn in_real_dir(file: &Path, links: SystemLinks) -> Option<PathBuf> {
    Some(links(file.parent()?).join(file.file_name()?))
}

/// Whether `make_writable` can take the file that a bind asks for, even by way of a symlink.
/// `None` if it lists no such file. The error names one that is unfit, and why.
pub fn listed_log(
    container: &Container,
    allowance: &Allowance,
    bind: &Bind,
) -> Option<Result<(), String>> {
    if bind.class != Class::HostPath {
        return None;
    }
    let links = &|path: &Path| container.host.follow_system_links(path);
    let logs = allowance.logs(container.identity.namespace(), links);
    let log = logs.iter().any(|log| names(log, &bind.source)).then(|| bind.source.clone());
    let log = log.or_else(|| {
        logs.into_iter().find_map(|log| {
            let requested = in_real_dir(&bind.requested, links).filter(|path| names(&log, path));
            // containerd follows a symlink before we see the spec.
            requested.or_else(|| (container.host.resolve(&log) == bind.source).then_some(log))
        })
    })?;
    match container.node().and_then(|node| node.unfit_log(&log)) {
        Some(cause) => {
            Some(Err(format!("{} (make_writable cannot take it: {cause})", quoted(log))))
        }
        None => (log == bind.source).then_some(Ok(())),
    }
}

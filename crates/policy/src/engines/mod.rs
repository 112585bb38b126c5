//! All that a decision knows of the engines, one file for each.

mod containerd;
mod cri_o;
mod podman;
mod storage;

use std::path::Path;

pub(crate) use cri_o::is_image_volume;

use crate::spec::Spec;
use crate::{HostNamespace, Keyword};

keywords! {
    Engine { Containerd = "containerd", CriO = "cri-o", Podman = "podman" }
}

/// The annotation in which CRI-O and podman name themselves.
pub(crate) const MANAGER_KEY: &str = "io.container.manager";

pub(crate) struct Definition {
    /// The annotations that say whose a container is. `None` for an engine that runs no pods.
    pub keys: Option<Fields<&'static str>>,
    /// Its word for [`MANAGER_KEY`].
    pub manager: Option<&'static str>,
    /// What stands before a container's id in the name of its cgroup.
    pub cgroup_prefix: &'static str,
    /// Its root and state directories, as it and the Kubernetes distributions ship them.
    pub usual_dirs: &'static [&'static str],
    /// The directory of its own that holds this bundle, if the bundle is laid out as it does.
    pub dir_of_bundle: fn(&Path) -> Option<&Path>,
    /// A link in a bundle, to a path of the same layout in its other directory.
    pub bundle_link: Option<&'static str>,
    /// The directory of its own that holds this spec's root file system.
    pub dir_of_root: fn(&Spec) -> Option<&Path>,
    /// Whether whoever chose a container's binds also chose the engine's directories.
    pub is_run_by_its_user: bool,
    pub drops_label_in: &'static [HostNamespace],
    /// What a bind is, if its source has these names below one of the engine's directories.
    pub own_bind: fn(&[&str], &Asked) -> Option<Own>,
}

/// A bind, and the container that has it.
pub(crate) struct Asked<'a> {
    pub destination: &'a Path,
    pub read_only: bool,
    pub spec: &'a Spec,
    pub container_ids: &'a [&'a str],
    pub sandbox_id: Option<&'a str>,
}

/// A bind that an engine makes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Own {
    /// A file that nearly every container has, in the engine's root directory.
    UsualInRoot,
    /// The same, in its state directory.
    UsualInState,
    Other,
    /// A path inside an image, whose author chose the links on the way.
    InImage,
}

/// What an engine says of a pod's container: the annotations' keys, or their values.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<T> {
    pub namespace: T,
    pub pod: T,
    pub uid: T,
    pub container: T,
    pub image: T,
    pub sandbox_id: T,
    /// `sandbox` or `container`.
    pub kind: T,
}

impl Engine {
    /// The host's namespaces in which it gives a container no SELinux label.
    pub fn drops_label_in(self) -> &'static [HostNamespace] {
        self.definition().drops_label_in
    }

    pub(crate) fn definition(self) -> &'static Definition {
        match self {
            Self::Containerd => &containerd::ENGINE,
            Self::CriO => &cri_o::ENGINE,
            Self::Podman => &podman::ENGINE,
        }
    }

    /// Those that lay a bundle out so, or all if none does.
    pub(crate) fn of_bundle(bundle: &Path) -> Vec<Self> {
        let fits = |engine: &Self| (engine.definition().dir_of_bundle)(bundle).is_some();
        let fitting: Vec<_> = Self::ALL.iter().copied().filter(fits).collect();
        if fitting.is_empty() { Self::ALL.into() } else { fitting }
    }

    /// Whether the spec says that this engine wrote it. A pod's author can say so under another.
    pub(crate) fn is_named_by(self, spec: &Spec) -> bool {
        let named = spec.annotations.get(MANAGER_KEY);
        named.is_some_and(|name| Some(name.as_str()) == self.definition().manager)
    }
}

/// The id in `/k8s.io/ID`, `slice:cri-containerd:ID`, `/kubepods/crio-ID` or `/parent/libpod-ID`.
pub(crate) fn id_in_cgroup(path: &str) -> &str {
    let last = path.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".scope");
    let mut prefixes = Engine::ALL.iter().map(|engine| engine.definition().cgroup_prefix);
    prefixes.find_map(|prefix| last.strip_prefix(prefix)).unwrap_or(last)
}

/// Whether a path leads through an engine's store, which holds containers' and images' files.
pub(crate) fn is_in_a_store(path: &Path) -> bool {
    let usual = Engine::ALL.iter().flat_map(|engine| engine.definition().usual_dirs);
    let names = crate::components(path);
    usual.map(Path::new).any(|dir| path != dir && path.starts_with(dir))
        || names.iter().any(|name| containerd::is_store(name))
        || storage::leads_through_store(&names)
}

impl Asked<'_> {
    fn is_container(&self, id: &str) -> bool {
        !id.is_empty() && self.container_ids.contains(&id)
    }

    fn is_sandbox(&self, id: &str) -> bool {
        self.sandbox_id == Some(id)
    }

    /// Whether it is bound where containers expect their sandbox's file of this name.
    fn is_in_place(&self, file: &str) -> bool {
        let usual = match file {
            "hostname" => "/etc/hostname",
            "hosts" => "/etc/hosts",
            "resolv.conf" => "/etc/resolv.conf",
            "shm" => "/dev/shm",
            ".containerenv" => "/run/.containerenv",
            _ => return false,
        };
        self.destination == Path::new(usual)
    }
}

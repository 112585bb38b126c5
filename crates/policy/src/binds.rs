//! A bind, and whose its source is.

use std::path::PathBuf;

use crate::{Propagation, clean};

#[derive(Clone, Debug)]
pub struct Bind {
    pub destination: PathBuf,
    /// The source as the spec spells it.
    pub requested: PathBuf,
    /// The source with its symlinks followed.
    pub source: PathBuf,
    /// Whether the way to the source leads through a link that a tenant may have made.
    pub indirect: bool,
    pub read_only: bool,
    pub id_mapped: bool,
    pub propagation: Propagation,
    pub class: Class,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    Volume(Volume),
    /// Made by the kubelet or the engine for this pod or this container.
    Provided,
    /// Bound by the engine from inside the container's own root or one of its image volumes.
    InImage,
    /// It needs a grant, or evidence of who asked for it.
    HostPath,
    /// A subPath of a host path, with each path by which the host knows that directory.
    HostSubPath(Vec<PathBuf>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub kind: VolumeKind,
    pub root: PathBuf,
    /// Empty for the whole volume. `None` for a subPath whose place in the volume is not known.
    pub sub_path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumeKind {
    EmptyDir,
    Csi,
    Other,
}

impl Bind {
    /// Whether a tenant could make the runtime mount something other than what was judged.
    pub fn is_swappable(&self) -> bool {
        match self.class {
            Class::HostPath | Class::InImage => true,
            Class::Volume(_) | Class::Provided | Class::HostSubPath(_) => self.indirect,
        }
    }

    pub fn volume(&self, kind: VolumeKind) -> Option<&Volume> {
        match &self.class {
            Class::Volume(volume) if volume.kind == kind => Some(volume),
            _ => None,
        }
    }

    /// Each path by which the host knows a host path's source. Any other class has none.
    pub(crate) fn host_names(&self) -> &[PathBuf] {
        match &self.class {
            Class::Volume(_) | Class::Provided | Class::InImage => &[],
            Class::HostPath => std::slice::from_ref(&self.source),
            Class::HostSubPath(paths) => paths,
        }
    }

    /// Where the host shows the content: for a subPath, the directory that it is mounted from.
    pub fn host_path(&self) -> PathBuf {
        match &self.class {
            Class::Volume(Volume { root, sub_path: Some(sub_path), .. }) => {
                clean(root.join(sub_path))
            }
            Class::HostSubPath(paths) => paths.first().unwrap_or(&self.source).clone(),
            _ => self.source.clone(),
        }
    }
}

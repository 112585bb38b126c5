//! Each thing that the hook can be told to do.

use std::fmt;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::binds::Bind;
use crate::model::Strategy;
use crate::text::quoted;

/// In the order in which they are carried out.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Step {
    RemoveLeaks(RemoveLeaks),
    Verify(Verify),
    Heal(Heal),
    JoinUnions(JoinUnions),
    Union(Union),
    Collect(Collect),
    MakeWritable(MakeWritable),
    Fuse(Fuse),
    /// Last, so that nothing before it can wait on one of these mounts' daemons.
    ShareFuse(ShareFuse),
}

/// Note what a Bidirectional mount has copied to the host, and remove that at the end.
#[derive(Clone, Debug, Serialize)]
pub struct RemoveLeaks;

/// Check the binds whose source could change between the verdict and the runtime's mount.
#[derive(Clone, Debug, Serialize)]
pub struct Verify {
    #[serde(skip)]
    pub binds: Vec<Bind>,
}

/// Have the agent keep the container's CSI volumes, and the node's FUSE mounts in it, alive.
#[derive(Clone, Debug, Serialize)]
pub struct Heal;

/// Make the unions that other containers have in the pod's emptyDirs fit for this one too.
#[derive(Clone, Debug, Serialize)]
pub struct JoinUnions {
    /// Where this container is to have unions of its own.
    pub own: Vec<PathBuf>,
}

/// Show the image's content at `path` together with a volume's.
#[derive(Clone, Debug, Serialize)]
pub struct Union {
    pub path: PathBuf,
    pub strategy: Strategy,
    #[serde(rename = "volume", serialize_with = "as_host_path")]
    pub bind: Bind,
    #[serde(skip)]
    pub demand: Demand,
}

/// Who wants a union.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    Policy,
    /// The pod, wherever there can be one.
    Asked,
    /// The pod, at this very path.
    Named,
}

/// Keep what is written at `path` in `directory`, below the node's collected logs.
#[derive(Clone, Debug, Serialize)]
pub struct Collect {
    pub path: PathBuf,
    pub directory: PathBuf,
}

/// Let the container's user write a host file or directory.
#[derive(Clone, Debug, Serialize)]
pub struct MakeWritable {
    #[serde(rename = "path", serialize_with = "as_host_path")]
    pub bind: Bind,
    /// What the grant is for: a host path's is for directories, and any other for one file.
    #[serde(skip)]
    pub is_directory: bool,
}

/// Let the container mount FUSE.
#[derive(Clone, Debug, Serialize)]
pub struct Fuse;

/// Show the container the FUSE mounts that others have in the pod's emptyDirs.
#[derive(Clone, Debug, Serialize)]
pub struct ShareFuse;

fn as_host_path<S: Serializer>(bind: &Bind, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(&bind.host_path().to_string_lossy())
}

impl Step {
    /// Whether the container is refused if this fails. What a pod never asked for must not stop
    /// it, unless going on would open the host or lose its writes.
    pub fn is_required(&self) -> bool {
        match self {
            Self::Union(union) => union.demand != Demand::Policy,
            Self::MakeWritable(_) | Self::Fuse(_) | Self::ShareFuse(_) => true,
            Self::Verify(_) | Self::JoinUnions(_) => true,
            Self::Collect(_) | Self::RemoveLeaks(_) | Self::Heal(_) => false,
        }
    }

    /// Whether it gives the container something that its spec lacks. `check` shows these.
    pub fn supplies(&self) -> bool {
        match self {
            Self::Union(_) | Self::Collect(_) | Self::MakeWritable(_) | Self::Fuse(_) => true,
            Self::RemoveLeaks(_) | Self::Verify(_) | Self::Heal(_) => false,
            Self::JoinUnions(_) | Self::ShareFuse(_) => false,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::RemoveLeaks(_) => write!(out, "remove leaked mounts"),
            Self::Verify(_) => write!(out, "verify its binds"),
            Self::Heal(_) => write!(out, "heal its volumes"),
            Self::JoinUnions(_) => write!(out, "join its pod's unions"),
            Self::Union(Union { path, strategy, bind, .. }) => {
                let (path, volume) = (quoted(path), quoted(bind.host_path()));
                write!(out, "a union ({strategy}) of {path} with {volume}")
            }
            Self::Collect(Collect { path, directory }) => {
                write!(out, "collect {} in {}", quoted(path), quoted(directory))
            }
            Self::MakeWritable(MakeWritable { bind, .. }) => {
                write!(out, "make {} writable", quoted(bind.host_path()))
            }
            Self::Fuse(_) => write!(out, "provide FUSE"),
            Self::ShareFuse(_) => write!(out, "share its pod's FUSE mounts"),
        }
    }
}

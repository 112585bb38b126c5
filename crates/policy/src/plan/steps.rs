//! Each thing that the hook can be told to do.

use std::path::PathBuf;

use derive_more::Display;
use serde::{Serialize, Serializer};

use crate::spec::DeviceNumber;
use crate::sysctl::Setting;
use crate::{Bind, Strategy, quoted};

/// In the order in which they are carried out.
#[derive(Clone, Debug, Display, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Step {
    /// Note what a Bidirectional mount has copied to the host, and remove that at the end.
    #[display("remove leaked mounts")]
    RemoveLeaks,
    /// Check the binds whose source could change between the verdict and the runtime's mount.
    #[display("verify its binds")]
    Verify(#[serde(skip)] Vec<Bind>),
    /// Warn of a CSI volume that is not mounted.
    #[display("check its CSI volumes")]
    CheckVolumes,
    Device(Device),
    #[display("set {} to {}", _0.name, quoted(&_0.value))]
    Sysctl(Setting),
    /// Before `MakeWritable`, which adds nothing for an owner.
    OwnPath(OwnPath),
    /// Before a union, which copies only to where the user can write.
    MakeWritable(MakeWritable),
    Union(Union),
    Collect(Collect),
    JoinUnions(JoinUnions),
    #[display("provide FUSE")]
    Fuse,
    /// Show it its pod's FUSE mounts. Last, so that no other step can wait on their daemons.
    #[display("share its pod's FUSE mounts")]
    ShareFuse,
}

/// Let the container open one of the node's character devices.
#[derive(Clone, Debug, Display, Serialize)]
#[display("give it the device {}", quoted(path))]
pub struct Device {
    pub path: PathBuf,
    /// Or why it cannot have it.
    #[serde(skip)]
    pub found: Result<DeviceNumber, String>,
}

impl Device {
    /// Of its node in the container, whose command may go on to become another user.
    pub const MODE: u32 = 0o666;
}

/// Give the volume at `path`, and all in it, to the container's user and group.
#[derive(Clone, Debug, Display, Serialize)]
#[display("give {} to its user{}", quoted(path), if *is_named { "" } else { ", if it is the first" })]
pub struct OwnPath {
    pub path: PathBuf,
    #[serde(rename = "volume", serialize_with = "as_host_path")]
    pub bind: Bind,
    /// Whether it is for this container, and not for the first that comes.
    #[serde(skip)]
    pub is_named: bool,
    #[serde(skip)]
    pub is_union: bool,
}

/// Give the container the unions that its pod has in its volumes.
#[derive(Clone, Debug, Display, Serialize)]
#[display("join its pod's unions")]
pub struct JoinUnions {
    /// Whether the policy makes one of them an overlay.
    pub policy_mounts: bool,
}

/// Show the image's content at `path` together with a volume's.
#[derive(Clone, Debug, Display, Serialize)]
#[display("a union ({strategy}) of {} with {}", quoted(path), quoted(bind.host_path()))]
pub struct Union {
    pub path: PathBuf,
    pub strategy: Strategy,
    #[serde(rename = "volume", serialize_with = "as_host_path")]
    pub bind: Bind,
    #[serde(skip)]
    pub demand: Demand,
    /// Whether each start copies what is missing, and so brings back what was deleted.
    #[serde(skip)]
    pub refills: bool,
    /// Whether a mode with no rights for the group or others stays so.
    #[serde(skip)]
    pub keeps_private: bool,
    /// Whether content that is too large to copy gets an overlay.
    #[serde(skip)]
    pub may_overlay: bool,
    /// Whether an overlay may miss a file that its user cannot write, to cost the same at any size.
    #[serde(skip)]
    pub searches_quickly: bool,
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
#[derive(Clone, Debug, Display, Serialize)]
#[display("collect {} in {}", quoted(path), quoted(directory))]
pub struct Collect {
    pub path: PathBuf,
    pub directory: PathBuf,
}

/// Let the container's user write a host file or directory.
#[derive(Clone, Debug, Display, Serialize)]
#[display("make {} writable", quoted(bind.host_path()))]
pub struct MakeWritable {
    #[serde(rename = "path", serialize_with = "as_host_path")]
    pub bind: Bind,
    /// What the grant is for: a host path's is for directories, and any other for one file.
    #[serde(skip)]
    pub is_directory: bool,
}

fn as_host_path<S: Serializer>(bind: &Bind, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(&bind.host_path().to_string_lossy())
}

impl Step {
    /// Whether the container is refused if this fails. What a pod never asked for must not stop
    /// it, unless going on would open the host or lose its writes.
    pub fn is_required(&self) -> bool {
        match self {
            Self::Union(union) => union.demand != Demand::Policy,
            Self::MakeWritable(_) | Self::Fuse | Self::ShareFuse => true,
            Self::Device(_) | Self::Sysctl(_) | Self::OwnPath(_) => true,
            Self::Verify(_) | Self::JoinUnions(_) => true,
            Self::Collect(_) | Self::RemoveLeaks | Self::CheckVolumes => false,
        }
    }

    /// Whether it is sure to need the container's process or its mounts. The shim tries any other.
    pub fn needs_hook(&self) -> bool {
        match self {
            Self::Union(union) => union.strategy == Strategy::Overlay,
            Self::CheckVolumes | Self::JoinUnions(_) => false,
            Self::RemoveLeaks | Self::Verify(_) | Self::MakeWritable(_) => true,
            Self::Device(_) | Self::Sysctl(_) | Self::OwnPath(_) => true,
            Self::Collect(_) | Self::Fuse | Self::ShareFuse => true,
        }
    }

    /// Whether it may leave something to undo, in a pod that has asked for nothing.
    pub fn needs_poststop(&self) -> bool {
        match self {
            Self::JoinUnions(join) => join.policy_mounts,
            Self::Verify(_) => false,
            _ => self.needs_hook(),
        }
    }

    /// Whether it gives the container something that its spec lacks. `check` shows these.
    pub fn supplies(&self) -> bool {
        match self {
            Self::Union(_) | Self::Collect(_) | Self::MakeWritable(_) | Self::Fuse => true,
            Self::Device(_) | Self::Sysctl(_) | Self::OwnPath(_) => true,
            Self::RemoveLeaks | Self::Verify(_) | Self::CheckVolumes => false,
            Self::JoinUnions(_) | Self::ShareFuse => false,
        }
    }
}

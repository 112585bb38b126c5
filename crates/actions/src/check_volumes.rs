//! Warns of a CSI volume that is not mounted when its container starts.

use anyhow::Result;
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::files::if_present;
use mountwarden_node::Event;
use mountwarden_policy::{VolumeKind, quoted};

use crate::Start;

pub fn check(start: &Start) -> Result<()> {
    for bind in &start.container.binds {
        let Some(volume) = bind.volume(VolumeKind::Csi) else { continue };
        let place = if_present(fd::open_exact(&volume.root, HANDLE).and_then(fd::place));
        if place.is_ok_and(|place| place.is_none_or(|place| !place.is_mount_root)) {
            let (inside, root) = (quoted(&bind.destination), quoted(&volume.root));
            let message = format!(
                "the CSI volume at {inside} is not mounted at {root}, so writes land on the node's disk"
            );
            start.log(Event::VOLUME_UNWELL, message);
        }
    }
    Ok(())
}

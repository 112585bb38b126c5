//! What a pod has asked for in place of a root init container, as far as its grants allow.

use std::path::Path;

use super::steps::{Device, OwnPath, Step};
use crate::rules::{may_open, may_own, may_set};
use crate::spec::DeviceNumber;
use crate::{Allowance, Bind, Container, annotations, own_paths, quoted, sysctl};

/// `unions` are the container's steps for those.
pub(super) fn steps(container: &Container, allowance: &Allowance, unions: &[Step]) -> Vec<Step> {
    let devices = annotations::devices(container).into_iter();
    // A privileged container has them all.
    let devices = devices.filter(|it| !container.privileged && may_open(container, allowance, it));
    let devices = devices.map(|path| Step::Device(Device { found: find(container, &path), path }));

    let sysctls = sysctl::asked(container).filter(|it| may_set(container, allowance, it));

    let volumes = own_paths::asked(container).into_iter();
    let volumes = volumes.filter(|(bind, _)| may_own(container, allowance, bind));
    let volumes = volumes.map(|(bind, is_named)| {
        let path = bind.destination.clone();
        let is_union = unions.iter().any(|step| matches!(step, Step::Union(it) if it.path == path));
        Step::OwnPath(OwnPath { path, bind: bind.clone(), is_named, is_union })
    });
    devices.chain(sysctls.map(Step::Sysctl)).chain(volumes).collect()
}

fn find(container: &Container, path: &Path) -> Result<DeviceNumber, String> {
    let is_above = |bind: &&Bind| {
        let is_nodes_own = bind.source == bind.destination;
        path.parent().is_some_and(|dir| dir.starts_with(&bind.destination)) && !is_nodes_own
    };
    // A runtime would make the device's node there, and leave it for anyone who has the volume.
    if let Some(bind) = container.binds.iter().find(is_above) {
        return Err(format!("it has a volume on {}", quoted(&bind.destination)));
    }
    container.node().ok_or("it is on no node")?.character_device(path)
}

//! Finds the other running containers of a starting one's pod. Most have no record, so their
//! runtime's state is read, as `scan` reads it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mountwarden_linux::{ProcDir, files};
use mountwarden_node::User;
use mountwarden_node::running::{self, Running};
use mountwarden_policy::{Bind, Container};

use crate::Start;

pub struct Sibling {
    pub id: String,
    pub name: String,
    pub user: Option<User>,
    pub binds: Vec<Bind>,
}

pub fn of(start: &Start) -> Vec<Sibling> {
    let Container { identity, settings, id, .. } = *start.container;
    let Some((uid, dir)) = identity.pod().and_then(|it| it.uid.as_ref()).zip(start.pod_dir())
    else {
        return Vec::new();
    };
    // A kubelet makes a directory for each container before its first start.
    let started: Vec<PathBuf> = files::children(dir.join("containers")).collect();
    if matches!(&started[..], [only] if only.ends_with(start.name())) {
        return Vec::new();
    }
    let sibling = |other: Running| {
        let bundle = other.read_bundle(settings).ok()?;
        let pod = bundle.identity.pod().filter(|pod| pod.uid.as_ref() == Some(uid))?;
        let name = pod.container.clone().filter(|_| other.id != id)?;
        let container =
            Container::new(bundle.request(Some(&other.id)), settings, start.container.node()?);
        let user = held_back_user(&container, Some(&ProcDir::open(other.pid).ok()?)).ok()?;
        Some(Sibling { id: other.id.clone(), name, user, binds: container.binds })
    };
    running::containers().into_iter().filter_map(sibling).collect()
}

/// A container's user, unless that is a root whom no owner or mode holds back. Its `process` tells
/// the id on the host, where it has a user namespace.
pub fn held_back_user(container: &Container, process: Option<&ProcDir>) -> Result<Option<User>> {
    let (inside, has) = (container.process.user.uid, |name| container.capabilities.contains(name));
    if inside == 0 && has("DAC_OVERRIDE") && has("FOWNER") {
        return Ok(None);
    }
    let is_mapped = container.spec.lists_user_namespace();
    let on_host = match process.filter(|_| is_mapped) {
        Some(it) => it.uid_map()?.to_host(inside).context("its user has no id on the host")?,
        None => inside,
    };
    Ok(Some(User { inside, on_host }))
}

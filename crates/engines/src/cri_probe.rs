//! Asks a running engine for a pod in the host's network and PID namespaces, and removes it again.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;

use crate::cri::{Metadata, NAMESPACE_OF_NODE, Namespaces, call, status};
use crate::{PROBE_NAME, PROBE_NAMESPACE, cri_pods};

const TIMEOUT: Duration = Duration::from_secs(30);
const ON_HOST: Namespaces =
    Namespaces { network: NAMESPACE_OF_NODE, pid: NAMESPACE_OF_NODE, ipc: 0 };

#[derive(Message)]
struct RunPodSandbox {
    #[prost(message, required, tag = "1")]
    config: Sandbox,
    #[prost(string, tag = "2")]
    handler: String,
}

#[derive(Clone, Message)]
struct Sandbox {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "8")]
    linux: LinuxSandbox,
}

#[derive(Clone, Message)]
struct LinuxSandbox {
    #[prost(string, tag = "1")]
    cgroup_parent: String,
    #[prost(message, required, tag = "2")]
    security: SandboxSecurity,
}

#[derive(Clone, Message)]
struct SandboxSecurity {
    #[prost(message, required, tag = "1")]
    namespaces: Namespaces,
}

#[derive(Message)]
struct CreateContainer {
    #[prost(string, tag = "1")]
    sandbox_id: String,
    #[prost(message, required, tag = "2")]
    config: Container,
    #[prost(message, required, tag = "3")]
    sandbox: Sandbox,
}

/// A container's config. A lone string is encoded as a message's first field, which is each one's
/// name.
#[derive(Message)]
struct Container {
    #[prost(message, required, tag = "1")]
    metadata: String,
    #[prost(message, required, tag = "2")]
    image: String,
    #[prost(message, required, tag = "15")]
    linux: LinuxContainer,
}

#[derive(Message)]
struct LinuxContainer {
    #[prost(message, required, tag = "2")]
    security: ContainerSecurity,
}

#[derive(Message)]
struct ContainerSecurity {
    #[prost(message, required, tag = "3")]
    namespaces: Namespaces,
}

/// Asks for the pod with no containers.
pub fn try_host_sandbox(socket: &Path, handler: &str, cgroup_parent: &str) -> Result<()> {
    in_sandbox(socket, handler, cgroup_parent, |_, _| Ok(()))
}

/// Asks for the pod with one container, of the engine's own `pause` image.
pub fn try_host_container(socket: &Path, handler: &str, cgroup_parent: &str) -> Result<()> {
    in_sandbox(socket, handler, cgroup_parent, |id, sandbox| {
        let info = cri_pods::sandbox_info(socket, id)?.context("the sandbox was removed")?.0;
        // CRI-O's sandboxes mostly have no container, and so name none.
        let configured = || Some(status(socket).ok()?["sandboxImage"].as_str()?.to_owned());
        let image =
            info.image.or_else(configured).context("the engine does not name its sandbox image")?;
        let linux = LinuxContainer { security: ContainerSecurity { namespaces: ON_HOST } };
        let config = Container { metadata: PROBE_NAME.into(), image, linux };
        let request = CreateContainer { sandbox_id: id.into(), config, sandbox };
        let container: String = call(socket, "CreateContainer", &request, TIMEOUT)?;
        Ok(call(socket, "StartContainer", &container, TIMEOUT)?)
    })
}

fn in_sandbox(
    socket: &Path,
    handler: &str,
    cgroup_parent: &str,
    work: impl FnOnce(&str, Sandbox) -> Result<()>,
) -> Result<()> {
    let uid = format!("{PROBE_NAME}-{}", std::process::id());
    let metadata = Metadata { name: PROBE_NAME.into(), uid, namespace: PROBE_NAMESPACE.into() };
    let linux = LinuxSandbox {
        cgroup_parent: cgroup_parent.into(),
        security: SandboxSecurity { namespaces: ON_HOST },
    };
    let request = RunPodSandbox { config: Sandbox { metadata, linux }, handler: handler.into() };
    let id: String = call(socket, "RunPodSandbox", &request, TIMEOUT)?;
    let outcome = work(&id, request.config);
    for method in ["StopPodSandbox", "RemovePodSandbox"] {
        call::<()>(socket, method, &id, TIMEOUT)
            .with_context(|| format!("the sandbox {id} started, and could not be removed"))?;
    }
    outcome
}

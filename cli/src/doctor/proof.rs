//! Asks for a container in the host's PID namespace, and sees that it is refused. Nothing is asked
//! that the policy would allow, and no probe has a program to run but the engine's own `pause`.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use mountwarden_node::bundle::CONFIG_NAME;
use mountwarden_node::config::policy_store::Store;
use mountwarden_node::facts::now;
use mountwarden_node::paths::HOOK;
use mountwarden_policy::identity::Pod;
use mountwarden_policy::model::{HostNamespace, Mode};
use mountwarden_policy::{Engine, Identity, Keyword, Rule};
use serde_json::json;

use super::{Check, Finding};
use crate::engines::{Guard, Handler, cri};
use crate::install::ledger::Registration;
use crate::install::programs;
use crate::{coverage, subprocess};

const CHECK: Check = Check("refusal");
const NAMESPACE: &str = "mountwarden-doctor";
const NAME: &str = "probe";

pub fn refusals(engine: Engine, known: &Registration) -> Vec<Finding> {
    if let Some(finding) = would_be_admitted(engine) {
        return vec![finding];
    }
    let prove = |handler: &Handler| {
        let name = &handler.name;
        let (how, outcome) = match (engine, &handler.guard, &known.wiring.socket) {
            (_, Guard::Missing(_), _) => return None,
            (Engine::Podman, ..) => ("through podman", by_podman(handler)),
            (Engine::Containerd, Guard::Shim(_), Some(socket)) => {
                ("through containerd", cri::try_host_sandbox(socket, name, NAMESPACE, NAME))
            }
            // These see no sandbox, and a container would need an image.
            (_, guard, _) => ("called directly", directly(engine, guard)),
        };
        let fix = coverage::reinstall(engine, known);
        Some(match outcome.map_err(|error| format!("{error:#}")) {
            Err(reason) if is_our_refusal(&reason) => {
                CHECK.ok(format!("{name}, {how}, refused the host's PID namespace"))
            }
            Err(reason) => {
                CHECK.fail(format!("{name}, {how}, did not refuse the probe: {reason}"), fix)
            }
            Ok(()) => CHECK.fail(format!("{name}, {how}, started what the policy denies"), fix),
        })
    };
    known.wiring.handlers.iter().filter_map(prove).collect()
}

fn is_our_refusal(reason: &str) -> bool {
    reason.contains("mountwarden refused")
        && reason.contains(&format!("[{}]", Rule::HostNamespaces))
}

fn would_be_admitted(engine: Engine) -> Option<Finding> {
    let pod = Pod {
        namespace: NAMESPACE.into(),
        name: Some(NAME.into()),
        is_sandbox: true,
        ..Pod::default()
    };
    let identity = if engine == Engine::Podman { Identity::Standalone } else { Identity::Pod(pod) };
    let allowance = Store::of_node().load(&identity).policy.allowance_for(&identity, now());
    let is_granted =
        allowance.is_unrestricted() || allowance.host_namespaces.contains(&HostNamespace::Pid);
    if let Some(mode @ (Mode::Audit | Mode::Observe)) = allowance.mode {
        Some(CHECK.warn(
            format!("not tried: in {mode} mode, {engine} refuses nothing"),
            "run this again once you enforce",
        ))
    } else {
        let message = format!("not tried: the policy gives {identity} the host's PID namespace");
        is_granted.then(|| CHECK.warn(message, "mountwarden policy lint"))
    }
}

fn run(command: &mut Command, input: Option<File>) -> Result<()> {
    let (status, printed) = subprocess::capture(command, input, subprocess::PATIENCE)?;
    ensure!(status.success(), "{printed}");
    Ok(())
}

fn by_podman(handler: &Handler) -> Result<()> {
    let empty = tempfile::tempdir()?;
    let mut podman = Command::new("podman");
    // A runtime that was named by its path is the default, and its path has changed.
    podman.args((!handler.name.starts_with('/')).then(|| format!("--runtime={}", handler.name)));
    // crun gives only a hook's exit code, which is the same for any failure, unless asked for more.
    let hook_errors = tempfile::NamedTempFile::new()?;
    let annotation = format!("--annotation=run.oci.hooks.stderr={}", hook_errors.path().display());
    podman.args(["run", "--rm", "--network=none", "--pid=host", &annotation, "--rootfs"]);
    run(podman.arg(empty.path()).arg("/missing"), None).map_err(|error| {
        let reason = std::fs::read_to_string(&hook_errors).unwrap_or_default();
        anyhow!("{}", format!("{error:#} {reason}").trim_end())
    })
}

fn directly(engine: Engine, guard: &Guard) -> Result<()> {
    let bundle = tempfile::tempdir()?;
    let keys = match engine {
        Engine::CriO => ["pod.namespace", "pod.name", "cri-o.ContainerType"],
        _ => ["cri.sandbox-namespace", "cri.sandbox-name", "cri.container-type"],
    };
    let annotations = keys.iter().zip([NAMESPACE, NAME, "sandbox"]);
    let annotations = serde_json::Value::from_iter(
        annotations.map(|(key, value)| (format!("io.kubernetes.{key}"), value)),
    );
    let spec = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "missing"},
        "process": {"args": ["/missing"], "cwd": "/"},
        "linux": {"namespaces": [{"type": "mount"}]},
        "annotations": annotations,
    });
    let write = |name: &str, json: serde_json::Value| {
        let path = bundle.path().join(name);
        std::fs::write(&path, json.to_string()).map(|()| path)
    };
    write(CONFIG_NAME, spec)?;
    if let Guard::Shim(shim) = guard {
        return run(
            Command::new(shim).args(["create", "--bundle"]).arg(bundle.path()).arg(NAMESPACE),
            None,
        );
    }
    let state = write(
        "state.json",
        json!({"id": NAMESPACE, "bundle": bundle.path(), "pid": std::process::id()}),
    )?;
    let hook = programs::path_of(HOOK);
    run(
        Command::new(hook).args(["create-runtime", "--engine", engine.word()]),
        Some(File::open(state)?),
    )
}

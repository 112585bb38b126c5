//! Asks for a container in the host's PID namespace, and sees that it is refused. Nothing is asked
//! that the policy would allow, and no probe has a program to run but the engine's own `pause`.

use std::process::Command;

use anyhow::Result;
use mountwarden_engines::{
    self as engines, Guard, Handler, PROBE_NAME, PROBE_NAMESPACE, Registration, Sysroot, subprocess,
};
use mountwarden_node::paths::HOOK;
use mountwarden_node::{CONFIG_NAME, Store, now};
use mountwarden_policy::{Engine, HostNamespace, Identity, Keyword, Mode, Pod, Rule};
use serde_json::json;

use super::{Check, Finding};
use crate::coverage;

const CHECK: Check = Check("refusal");

pub fn refusals(root: &Sysroot, engine: Engine, known: &Registration) -> Vec<Finding> {
    if let Some(finding) = would_be_admitted(engine) {
        return vec![finding];
    }
    let prove = |handler: &Handler| {
        let name = &handler.name;
        if matches!(handler.guard, Guard::Missing(_)) {
            return None;
        }
        let (how, outcome) = match (engines::definition(engine).probe)(&known.wiring, handler) {
            Some(outcome) => (format!("through {engine}"), outcome),
            None => ("called directly".into(), directly(root, engine, &handler.guard)),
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
        namespace: PROBE_NAMESPACE.into(),
        name: Some(PROBE_NAME.into()),
        is_sandbox: true,
        ..Pod::default()
    };
    let runs_pods = engines::definition(engine).runs_pods();
    let identity = if runs_pods { Identity::Pod(pod) } else { Identity::Standalone };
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

fn directly(root: &Sysroot, engine: Engine, guard: &Guard) -> Result<()> {
    let bundle = tempfile::tempdir()?;
    let annotations =
        serde_json::Value::from_iter(engines::definition(engine).probe_annotations.iter().copied());
    let spec = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "missing"},
        "process": {"args": ["/missing"], "cwd": "/"},
        "linux": {"namespaces": [{"type": "mount"}]},
        "annotations": annotations,
    });
    std::fs::write(bundle.path().join(CONFIG_NAME), spec.to_string())?;
    if let Guard::Shim(shim) = guard {
        let mut shim = Command::new(shim);
        shim.args(["create", "--bundle"]).arg(bundle.path()).arg(PROBE_NAMESPACE);
        return subprocess::run(&mut shim, &[]);
    }
    let state = json!({"id": PROBE_NAMESPACE, "bundle": bundle.path(), "pid": std::process::id()});
    let mut hook = Command::new(root.home.program(HOOK));
    hook.args(["create-runtime", "--engine", engine.word()]);
    subprocess::run(&mut hook, state.to_string().as_bytes())
}

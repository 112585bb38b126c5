//! containerd: each runc-compatible handler gets the shim as its `BinaryName`, or the hook in its
//! `base_runtime_spec`.

mod config;
mod confinement;
mod distribution;
mod imports;
mod k0s;
mod microk8s;
mod platforms;
mod rancher;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use distribution::{CONFIG, Distribution, Located, SOCKETS};
use mountwarden_linux::files::{self, children};
use mountwarden_node::running::BUNDLE_DIRS;
use mountwarden_policy::spec::MAX_BYTES;
use mountwarden_policy::{Engine, Identity, Rule};
use serde_json::Value;

use crate::edit::base_spec;
use crate::{
    Change, Daemon, Definition, Guard, Handler, HiddenRule, Home, Kind, NriConfig, PROBE_NAME,
    PROBE_NAMESPACE, Request, Shims, Sysroot, USE_THE_SHIM, View, Wiring, conmon, cri_health,
    cri_probe, not_runc_like, probe_plugin,
};

pub const ENGINE: Definition = Definition {
    program: "containerd",
    config_paths: &[CONFIG, rancher::DIRS[0], rancher::DIRS[1], k0s::CONFIG, microk8s::CONFIG],
    sockets: &SOCKETS,
    unit_names: &["containerd", "k3s", "rke2", "k0s"],
    needs_kill_mode: true,
    wire,
    hook_files: &[(base_spec::NAME, base_spec::TEXT)],
    regenerated_by: platforms::regenerated_by,
    nri: Some(&NRI),
    confirm,
    unknown_handlers,
    owns: |bundle, identity| !conmon::is_bundle(bundle) && *identity != Identity::Standalone,
    runtime_of,
    runtime_records,
    fix_for_older: |by_hook| match by_hook {
        true => "restart their containers",
        false => "recreate them; a container's restart is not enough",
    },
    hidden_rules: |by_hook| {
        let (rule, why) = (Rule::Sysctls, "the hook sees no sandbox");
        Vec::from_iter(by_hook.then_some(HiddenRule { rule, why, fix: USE_THE_SHIM }))
    },
    apparmor: confinement::profiles,
    selinux: confinement::labels,
    base_spec_config,
    health: |wiring| cri_health(Engine::Containerd, wiring),
    probe,
    root_annotation: None,
    probe_annotations: &[
        ("io.kubernetes.cri.sandbox-namespace", PROBE_NAMESPACE),
        ("io.kubernetes.cri.sandbox-name", PROBE_NAME),
        ("io.kubernetes.cri.container-type", "sandbox"),
    ],
};

const NRI: NriConfig = NriConfig {
    table: &["plugins", "io.containerd.nri.v1.nri"],
    socket: "socket_path",
    switch: ("disable", false),
    disable_connections: "disable_connections",
    enable_validator: "enable",
    validator_prefix: "",
    since: [1, 7],
    by_default_since: [2, 0],
    required_plugins_since: [2, 2],
};

const ANNOTATIONS: &str = "mountwarden/*";
const RUNC_TYPE: &str = "io.containerd.runc.v2";

fn wire(view: &View, request: &Request, shims: &mut Shims) -> Result<Wiring> {
    let located = Located::find(view.root, request)?;
    let (mut config, search_path) = (located.config(view)?, located.search_path());
    let mut sources = config.sources();
    sources.insert(0, located.main_config.clone());
    sources.dedup();
    let mut wiring =
        Wiring { socket: Some(located.socket(&config)?), sources, ..Wiring::default() };

    let default = config.default_handler()?;
    for (name, table) in config.handlers()? {
        let (keys, name) = (Vec::from_iter(table.iter().map(String::as_str)), name.as_str());
        let options = [&keys[..], &["options"]].concat();
        let (binary_keys, configured) = config.binary_name(&options)?;
        let kind = config.text(&keys, "runtime_type")?;
        let guard = match kind.as_deref().or((name == "runc").then_some(RUNC_TYPE)) {
            Some(RUNC_TYPE | "io.containerd.runc.v1") => {
                request.in_place_of_shim().unwrap_or_else(|| {
                    shims.guard(name, name == default, configured.as_ref(), &search_path)
                })
            }
            Some(other) => not_runc_like(format!("its type {other}")),
            None => Guard::Missing("it has no runtime_type".into()),
        };
        if matches!(guard, Guard::Shim(_) | Guard::Hook) {
            let passed: Vec<String> = config.get(&keys, "pod_annotations")?.unwrap_or_default();
            let spec = config.text(&keys, "base_runtime_spec")?;
            let (file, keys) = config.file_for(&keys);
            if kind.is_none() {
                file.set(&keys, "runtime_type", RUNC_TYPE)?;
            }
            if !passed.iter().any(|pattern| pattern == ANNOTATIONS) {
                file.push(&keys, "pod_annotations", &passed, ANNOTATIONS)?;
            }
            match (&guard, spec) {
                (Guard::Shim(shim), _) => {
                    let options = [&keys[..], &["options"]].concat();
                    for key in &binary_keys {
                        file.set(&options, key, &*shim.to_string_lossy())?;
                    }
                }
                (_, None) => {
                    let ours = view.root.home.prefix.join(base_spec::NAME);
                    file.set(&keys, "base_runtime_spec", &*ours.to_string_lossy())?;
                }
                (_, Some(spec)) => add_hooks(view, spec.as_ref(), &mut wiring.changes)?,
            }
        }
        wiring.handlers.push(Handler { name: name.into(), configured: configured.into(), guard });
    }
    if request.nri {
        return Ok(wiring);
    }
    wiring.changes.extend(config.changes(view)?);
    match &located.distribution {
        Distribution::Rancher(rancher) => {
            wiring.changes.extend(rancher.template_change(view, &config)?);
        }
        Distribution::K0s if config.has_drop_in => {
            wiring.restart_command = Some(k0s::RESTART_COMMAND.into());
            wiring.warning = (config.version < 3).then_some(k0s::UPGRADE_WARNING);
        }
        _ => {}
    }
    Ok(wiring)
}

fn add_hooks(view: &View, path: &Path, changes: &mut Vec<Change>) -> Result<()> {
    let home = &view.root.home;
    if !base_spec::is_our_file(home, path) && !changes.iter().any(|change| change.path == path) {
        let missing = || format!("the base_runtime_spec {} is missing", path.display());
        let before = view.read(path)?.with_context(missing)?;
        let after = base_spec::with_hooks(home, path, &before)?;
        changes.push(Change { path: path.into(), kind: Kind::Spec, before: Some(before), after });
    }
    Ok(())
}

fn confirm(wiring: &Wiring) -> Result<()> {
    let status = wiring.cri_status()?;
    let lacking = wiring.handlers.iter().filter(|handler| !shows(&status, handler));
    let names = Vec::from_iter(lacking.map(|handler| &*handler.name)).join(", ");
    ensure!(names.is_empty(), "the running containerd does not call mountwarden for {names}");
    Ok(())
}

/// Whether a running containerd's status shows this handler's guard.
fn shows(status: &Value, handler: &Handler) -> bool {
    let runtime = &status["containerd"]["runtimes"][&handler.name];
    match &handler.guard {
        Guard::Shim(shim) => {
            let options = runtime["options"].as_object().into_iter().flatten();
            let named = options.filter(|(key, _)| key.eq_ignore_ascii_case(config::BINARY_NAME));
            let mut are_the_shim =
                named.map(|(_, value)| value.as_str() == shim.to_str()).peekable();
            are_the_shim.peek().is_some() && are_the_shim.all(|is_it| is_it)
        }
        Guard::Hook => runtime["baseRuntimeSpec"].as_str().is_some_and(|path| !path.is_empty()),
        Guard::Plugin | Guard::Missing(_) => true,
    }
}

fn unknown_handlers(wiring: &Wiring) -> Vec<String> {
    let status = wiring.cri_status().unwrap_or_default();
    let names = status["containerd"]["runtimes"].as_object().into_iter().flat_map(|all| all.keys());
    names.filter(|name| wiring.handlers.iter().all(|known| known.name != **name)).cloned().collect()
}

fn runtime_of(bundle: &Path, _pid: i32) -> Option<PathBuf> {
    let path = files::read_regular(&bundle.join("runtime"), MAX_BYTES).ok()?;
    Some(OsString::from_vec(path).into())
}

fn runtime_records(root: &Sysroot) -> Vec<PathBuf> {
    let tasks = BUNDLE_DIRS.iter().flat_map(|dir| root.real(dir));
    let mut bundles = Vec::from_iter(tasks.flat_map(children).flat_map(children));
    if root.is_live {
        // A name in /proc is cut to 15 characters.
        bundles.extend(Daemon::named("containerd-shim").into_iter().map(|shim| shim.path("cwd")));
    }
    bundles.iter().flat_map(|bundle| super::records_in(bundle)).collect()
}

/// Asks for what the guard must refuse. The hook sees no sandbox.
fn probe(wiring: &Wiring, handler: &Handler) -> Option<Result<()>> {
    // The systemd driver takes only a slice. To cgroupfs, that is a name like any other.
    const CGROUP: &str = "system.slice";
    match handler.guard {
        Guard::Shim(_) => {
            Some(cri_probe::try_host_sandbox(wiring.socket.as_ref()?, &handler.name, CGROUP))
        }
        Guard::Plugin => Some(probe_plugin(wiring, handler, CGROUP)),
        Guard::Hook | Guard::Missing(_) => None,
    }
}

/// The main one, if it or an import names a base spec besides ours, which adds only hooks.
fn base_spec_config(root: &Sysroot, wiring: &Wiring) -> Option<PathBuf> {
    fn names_one(home: &Home, table: &Value) -> bool {
        let own = table["base_runtime_spec"].as_str();
        own.is_some_and(|path| !path.is_empty() && !base_spec::is_our_file(home, path.as_ref()))
            || table.as_object().is_some_and(|table| table.values().any(|it| names_one(home, it)))
    }
    let has_one = wiring.files(root).iter().any(|file| names_one(&root.home, &file.get(&[])));
    wiring.sources.first().filter(|_| has_one).cloned()
}

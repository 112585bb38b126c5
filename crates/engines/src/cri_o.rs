//! CRI-O: a drop-in that is read last. A handler's table there replaces the earlier one whole, so
//! it repeats every option.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::slice::from_ref;

use anyhow::Result;
use mountwarden_node::runtime::STANDARD_DIRS;
use mountwarden_policy::{Engine, Rule};
use toml_edit::{Array, Table};

use crate::conmon::{self, hooks_dir};
use crate::{Confinement, apparmor};
use crate::{
    Daemon, Definition, Guard, Handler, HiddenRule, NriConfig, PROBE_NAME, PROBE_NAMESPACE,
    Request, Shims, Sysroot, TomlFile, View, Wiring, cri_health, daemon, drop_in_change,
    ensure_last, is_runc_like, last_with, names_in, not_runc_like, probe_plugin, setting,
    subprocess, text_setting,
};

pub const ENGINE: Definition = Definition {
    program: "crio",
    config_paths: &[CONFIG, DROP_INS],
    sockets: &[SOCKET],
    unit_names: &["crio", "cri-o"],
    needs_kill_mode: false,
    wire,
    hook_files: conmon::hook_files!(
        "hooks.d/cri-o/mountwarden.json",
        "hooks.d/cri-o/mountwarden-poststop.json"
    ),
    regenerated_by: |_, _| None,
    nri: Some(&NRI),
    // Its status does not show its handlers.
    confirm: |wiring| wiring.cri_status().map(drop),
    unknown_handlers: |_| Vec::new(),
    owns: |bundle, identity| conmon::is_bundle(bundle) && identity.pod().is_some(),
    runtime_of: conmon::runtime_of,
    runtime_records: conmon::command_lines,
    fix_for_older: |_| "restart their containers",
    hidden_rules: |_| {
        let fix = "keep the kubelet's allowedUnsafeSysctls empty";
        vec![HiddenRule { rule: Rule::Sysctls, why: "CRI-O sets them itself", fix }]
    },
    apparmor: profiles,
    selinux: labels,
    base_spec_config: |_, _| None,
    health: |wiring| cri_health(Engine::CriO, wiring),
    // Its sandboxes mostly have no container.
    probe: |wiring, handler| {
        (handler.guard == Guard::Plugin).then(|| probe_plugin(wiring, handler, ""))
    },
    root_annotation: Some("io.kubernetes.cri-o.MountPoint"),
    probe_annotations: &[
        ("io.kubernetes.pod.namespace", PROBE_NAMESPACE),
        ("io.kubernetes.pod.name", PROBE_NAME),
        ("io.kubernetes.cri-o.ContainerType", "sandbox"),
    ],
};

const NRI: NriConfig = NriConfig {
    table: &["crio", "nri"],
    socket: "nri_listen",
    switch: ("enable_nri", true),
    disable_connections: "nri_disable_connections",
    enable_validator: "nri_enable_default_validator",
    validator_prefix: "nri_validator_",
    since: [1, 26],
    by_default_since: [1, 30],
    required_plugins_since: [1, 34],
};

const CONFIG: &str = "/etc/crio/crio.conf";
const DROP_INS: &str = "/etc/crio/crio.conf.d";
const SOCKET: &str = "/var/run/crio/crio.sock";
const DEFAULT_HOOKS_DIR: &str = "/usr/share/containers/oci/hooks.d";

const RUNTIME: [&str; 2] = ["crio", "runtime"];
const HANDLERS: [&str; 3] = ["crio", "runtime", "runtimes"];

fn wire(view: &View, request: &Request, shims: &mut Shims) -> Result<Wiring> {
    let daemon = view.root.is_live.then(|| Daemon::named("crio").pop()).flatten();
    let option = |names| daemon.and_then(|daemon| daemon.option(names));
    let main = request.config.clone().or(option(&["c", "config"])).unwrap_or(CONFIG.into());
    let dir = option(&["d", "config-dir"]).unwrap_or(DROP_INS.into());
    let sources = [vec![main], files_below(view, &dir)].concat();
    let files = view.tomls(&sources)?;
    let socket = option(&["listen"]).or(setting(&files, &["crio", "api", "listen"])?);
    let search_path = daemon.map(Daemon::search_path).unwrap_or_default();

    let release = daemon::release(view.root, "crio", daemon);
    let may_be_built_in: &[&str] = match release {
        Some(release) if release < [1, 31] => &["runc"],
        Some(_) => &["crun"],
        None => &["crun", "runc"],
    };
    let is_installed = |name: &&str| view.root.program(name.as_ref(), &search_path).is_some();
    let built_in = Vec::from_iter(may_be_built_in.iter().copied().filter(is_installed));
    let mut names = names_in(&files, &HANDLERS)?;
    let usual =
        may_be_built_in.iter().copied().find(|n| built_in.contains(n) || names.contains(*n));
    let default = text_setting(&files, &["crio", "runtime", "default_runtime"])?;
    let default = default.unwrap_or(usual.unwrap_or(may_be_built_in[0]).into());
    names.extend(built_in.iter().map(|&name| name.to_owned()));
    names.remove(&default);

    let mut ours = TomlFile::parse(&dir.join("zz-mountwarden.conf"), "")?;
    let mut handlers = Vec::<Handler>::new();
    for name in [default.clone()].into_iter().chain(names) {
        let keys = [&HANDLERS[..], &[&name]].concat();
        let source = last_with(&files, &keys);
        let text = |key| text_setting(source.map_or(&[], from_ref), &[&keys[..], &[key]].concat());
        let configured = PathBuf::from(text("runtime_path")?.unwrap_or(name.clone()));
        let inherits =
            source.is_some_and(|file| file.get(&keys)["inherit_default_runtime"] == true);
        let guard = match (handlers.first(), request.in_place_of_shim()) {
            (Some(default), _) if inherits => default.guard.clone(),
            _ if text("runtime_type")?.as_deref() == Some("vm") || !is_runc_like(&configured) => {
                not_runc_like(configured.display())
            }
            (_, Some(guard)) => guard,
            // CRI-O drops such a handler, and would offer it if it named the shim.
            _ if view.root.is_live && configured.is_absolute() && !configured.exists() => continue,
            _ => shims.guard(&name, name == default, &configured, &search_path),
        };
        if let (Guard::Shim(shim), false) = (&guard, inherits) {
            ensure_last(&files, &ours.path, &keys)?;
            let table = match source.and_then(|file| file.item(&keys)) {
                Some(table) => table.clone(),
                None => built_in_handler(&name, &files, release)?.into(),
            };
            ours.set(&HANDLERS, &name, table)?;
            ours.set(&keys, "runtime_path", &*shim.to_string_lossy())?;
        }
        handlers.push(Handler { name, configured, guard });
    }
    if request.hook_only {
        let keys = [RUNTIME[0], RUNTIME[1], "hooks_dir"];
        ensure_last(&files, &ours.path, &keys)?;
        let dirs = setting(&files, &keys)?.unwrap_or(vec![DEFAULT_HOOKS_DIR.to_owned()]);
        ours.push(&RUNTIME, "hooks_dir", &dirs, &hooks_dir(view.root, Engine::CriO))?;
    }
    let (socket, changes) = (socket.or(Some(SOCKET.into())), vec![drop_in_change(&ours)]);
    Ok(Wiring { socket, sources, handlers, changes, ..Wiring::default() })
}

/// Every file below `dir`: CRI-O reads them whatever their name and depth.
fn files_below(view: &View, dir: &Path) -> Vec<PathBuf> {
    let expand = |path: PathBuf| match view.root.symlink_metadata(&path) {
        Ok(entry) if entry.is_dir() => files_below(view, &path),
        _ => vec![path],
    };
    view.children(dir).into_iter().flat_map(expand).collect()
}

/// What CRI-O gives the handler that no file defines.
fn built_in_handler(name: &str, files: &[TomlFile], release: Option<[u32; 2]>) -> Result<Table> {
    let manager = setting::<String>(files, &["crio", "runtime", "cgroup_manager"])?;
    // 1.35 renamed it. A name that a release does not know keeps that release from starting.
    let devices =
        if release >= Some([1, 35]) { "devices.crio.io" } else { "io.kubernetes.cri-o.Devices" };
    let annotations = ["io.containers.trace-syscall", devices];
    let path = format!("PATH={}", STANDARD_DIRS.join(":"));
    let mut table = Table::new();
    table["runtime_type"] = "oci".into();
    table["runtime_root"] = format!("/run/{name}").into();
    table["allowed_annotations"] = Array::from_iter(annotations).into();
    table["monitor_env"] = Array::from_iter([path]).into();
    if name == "crun" {
        table["container_min_memory"] = "500KiB".into();
    }
    if manager.is_none_or(|manager| manager == "systemd") {
        table["monitor_cgroup"] = "system.slice".into();
    }
    Ok(table)
}

fn profiles(root: &Sysroot, wiring: &Wiring) -> Confinement {
    let Some(daemon) = wiring.daemon() else {
        return Confinement::Unknown("CRI-O does not answer".into());
    };
    let files = wiring.files(root);
    let profile = (daemon.value(&["apparmor-profile"]))
        .or_else(|| daemon.variable("CONTAINER_APPARMOR_PROFILE"))
        .or_else(|| setting(&files, &["crio", "runtime", "apparmor_profile"]).ok()?)
        .filter(|name| !name.is_empty())
        .unwrap_or("crio-default".into());
    if profile == "unconfined" {
        return Confinement::NotAlways("CRI-O has apparmor_profile = \"unconfined\"".into());
    }
    // AppArmor can be left out of its build.
    let version = subprocess::output(Command::new(daemon.path("exe")).arg("version"));
    let version = version.unwrap_or_default();
    match version.lines().find_map(|line| line.strip_prefix("AppArmorEnabled:")).map(str::trim) {
        Some("false") => Confinement::NotAlways("crio version says AppArmorEnabled: false".into()),
        Some("true") if apparmor::is_loaded(&profile) => Confinement::Always,
        Some("true") => Confinement::Unknown(format!("CRI-O's profile {profile} is not loaded")),
        _ => Confinement::Unknown("crio version does not say whether it has AppArmor".into()),
    }
}

fn labels(root: &Sysroot, wiring: &Wiring) -> Confinement {
    let Some(daemon) = wiring.daemon() else {
        return Confinement::Unknown("CRI-O does not answer".into());
    };
    // A bare `--selinux` takes no value.
    let flag = daemon.words("cmdline").iter().rev().find_map(|word| {
        let value = word.trim_start_matches('-').strip_prefix("selinux")?;
        value.strip_prefix('=').or(value.is_empty().then_some("true")).map(str::to_owned)
    });
    let given = flag.or_else(|| daemon.variable("CONTAINER_SELINUX"));
    let is_on = (given.map(|it| it.starts_with(['t', 'T', '1'])))
        .or_else(|| setting(&wiring.files(root), &["crio", "runtime", "selinux"]).ok()?);
    match is_on {
        Some(false) => Confinement::NotAlways("CRI-O has selinux = false".into()),
        _ => Confinement::Always,
    }
}

//! podman: a drop-in that keeps each runtime's name and changes its path. A container remembers
//! only the name, so old ones are guarded from their next start, and freed by an uninstall.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use mountwarden_policy::Engine;
use serde_json::Value;
use toml_edit::Array;

use crate::Confinement;
use crate::conmon::{self, hooks_dir};
use crate::{
    Definition, Guard, Handler, Request, Shims, Sysroot, TomlFile, View, Wiring, drop_in_change,
    ensure_last, is_runc_like, names_in, not_runc_like, setting, subprocess, text_setting,
};

pub const ENGINE: Definition = Definition {
    program: "podman",
    config_paths: &[],
    sockets: &[],
    unit_names: &[],
    needs_kill_mode: false,
    wire,
    hook_files: conmon::hook_files!(
        "hooks.d/podman/mountwarden.json",
        "hooks.d/podman/mountwarden-poststop.json"
    ),
    regenerated_by: |_, _| None,
    nri: None,
    confirm,
    unknown_handlers: |_| Vec::new(),
    owns: |bundle, identity| conmon::is_bundle(bundle) && identity.pod().is_none(),
    runtime_of: conmon::runtime_of,
    runtime_records,
    fix_for_older: |_| "restart them",
    hidden_rules: |_| Vec::new(),
    // Whatever containers.conf says, and both pass through the shim.
    apparmor: |_, _| {
        Confinement::NotAlways("podman gives no profile to builds or to rootless containers".into())
    },
    selinux: |root, wiring| match setting(&wiring.files(root), &["containers", "label"]) {
        Ok(Some(false)) => Confinement::NotAlways("containers.conf has label = false".into()),
        _ => Confinement::Always,
    },
    base_spec_config: |_, _| None,
    health: |_| subprocess::output(Command::new("podman").arg("--version")),
    probe: |_, handler| Some(probe(handler)),
    root_annotation: None,
    probe_annotations: &[],
};

/// A container names its runtime here by path, if it was given one.
const DATABASES: [&str; 2] =
    ["/var/lib/containers/storage/libpod/bolt_state.db", "/var/lib/containers/storage/db.sql"];
const VENDOR_CONFIG: &str = "/usr/share/containers/containers.conf";
const CONFIG: &str = "/etc/containers/containers.conf";
const DROP_INS: &str = "/etc/containers/containers.conf.d";
const DEFAULT_HOOKS_DIRS: [&str; 2] =
    ["/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d"];

/// Those that podman knows without being told, in the order in which it picks its default.
const BUILT_IN: [&str; 7] = ["crun", "runc", "kata", "runsc", "youki", "crun-wasm", "krun"];
const SEARCH_PATH: [&str; 4] = ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"];
const HANDLERS: [&str; 2] = ["engine", "runtimes"];

fn wire(view: &View, request: &Request, shims: &mut Shims) -> Result<Wiring> {
    let mut sources = vec![VENDOR_CONFIG.into(), request.config.clone().unwrap_or(CONFIG.into())];
    sources.extend(view.drop_ins(DROP_INS, "conf"));
    let files = view.tomls(&sources)?;
    let search_path = SEARCH_PATH.map(PathBuf::from);

    let locate = |name: &str| -> Result<Option<PathBuf>> {
        let paths: Vec<PathBuf> =
            setting(&files, &["engine", "runtimes", name])?.unwrap_or_default();
        let listed = paths.into_iter().find(|path| view.root.exists(path));
        Ok(listed.or_else(|| view.root.program(name.as_ref(), &search_path)))
    };
    let usual = BUILT_IN.into_iter().find(|name| locate(name).is_ok_and(|path| path.is_some()));
    let default = text_setting(&files, &["engine", "runtime"])?;
    let default = default.unwrap_or(usual.unwrap_or("crun").into());
    let mut names: BTreeSet<String> = names_in(&files, &HANDLERS)?;
    names.extend(BUILT_IN.map(str::to_owned));
    names.remove(&default);

    let mut ours = TomlFile::parse(&Path::new(DROP_INS).join("zz-mountwarden.conf"), "")?;
    let mut handlers = Vec::new();
    for name in [default.clone()].into_iter().chain(names) {
        let is_default = name == default;
        let Some(configured) = locate(&name)?.or(is_default.then(|| name.clone().into())) else {
            continue;
        };
        let guard = match is_runc_like(&configured) {
            false => not_runc_like(configured.display()),
            true if request.hook_only => Guard::Hook,
            // By name, since a rootless podman cannot trust node.toml and finds crun by that.
            true => shims.guard(&name, false, &configured, &search_path),
        };
        if let Guard::Shim(shim) = &guard {
            let shim = &*shim.to_string_lossy();
            if name.starts_with('/') {
                ensure_last(&files, &ours.path, &["engine", "runtime"])?;
                ours.set(&["engine"], "runtime", shim)?;
            } else {
                ensure_last(&files, &ours.path, &["engine", "runtimes", &name])?;
                ours.set(&HANDLERS, &name, Array::from_iter([shim]))?;
            }
        }
        handlers.push(Handler { name, configured, guard });
    }
    if request.hook_only {
        ensure_last(&files, &ours.path, &["engine", "hooks_dir"])?;
        let dir = hooks_dir(view.root, Engine::Podman);
        ours.push(&["engine"], "hooks_dir", &hooks_dirs(&files)?, &dir)?;
    }
    Ok(Wiring { sources, handlers, changes: vec![drop_in_change(&ours)], ..Wiring::default() })
}

/// Fails if podman names another default runtime than the shim. One that cannot say passes.
fn confirm(wiring: &Wiring) -> Result<()> {
    let Some(Handler { guard: Guard::Shim(shim), .. }) = wiring.handlers.first() else {
        return Ok(());
    };
    let info = ["--log-level=error", "info", "--format={{.Host.OCIRuntime.Path}}"];
    let Ok(printed) = subprocess::output(Command::new("podman").args(info)) else { return Ok(()) };
    ensure!(
        printed.lines().any(|runtime| shim == Path::new(runtime)),
        "podman still calls {printed}: it does not read {DROP_INS}, or CONTAINERS_CONF or \
         ~/.config/containers overrides that"
    );
    Ok(())
}

/// The hooks directories. A list replaces the last, unless one so far holds `{append = true}`.
fn hooks_dirs(files: &[TomlFile]) -> Result<Vec<String>> {
    let (mut dirs, mut appends) = (Vec::new(), false);
    for file in files {
        let Some(list) = file.read::<Vec<Value>>(&["engine", "hooks_dir"])? else { continue };
        appends = list.iter().find_map(|entry| entry["append"].as_bool()).unwrap_or(appends);
        if !appends {
            dirs.clear();
        }
        dirs.extend(list.iter().filter_map(Value::as_str).map(str::to_owned));
    }
    Ok(match dirs.is_empty() {
        _ if appends => Vec::new(),
        true => DEFAULT_HOOKS_DIRS.map(str::to_owned).into(),
        false => dirs,
    })
}

fn runtime_records(root: &Sysroot) -> Vec<PathBuf> {
    DATABASES.iter().flat_map(|path| root.real(path)).chain(conmon::command_lines(root)).collect()
}

fn probe(handler: &Handler) -> Result<()> {
    let empty = tempfile::tempdir()?;
    let mut podman = Command::new("podman");
    // A runtime that was named by its path is the default, and its path has changed.
    podman.args((!handler.name.starts_with('/')).then(|| format!("--runtime={}", handler.name)));
    // crun gives only a hook's exit code, which is the same for any failure, unless asked for more.
    let hook_errors = tempfile::NamedTempFile::new()?;
    let annotation = format!("--annotation=run.oci.hooks.stderr={}", hook_errors.path().display());
    podman.args(["run", "--rm", "--network=none", "--pid=host", &annotation, "--rootfs"]);
    subprocess::run(podman.arg(empty.path()).arg("/missing"), &[]).map_err(|error| {
        let reason = std::fs::read_to_string(&hook_errors).unwrap_or_default();
        anyhow!("{}", format!("{error:#} {reason}").trim_end())
    })
}

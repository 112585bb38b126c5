//! The plugin's answer for each container: a refusal, or the hook.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use mountwarden_engines::{
    Guard, Handler, Home, Ledger, NriRegistration, Sysroot, daemon, nri, subprocess,
};
use mountwarden_node::paths::{
    CLI, EXIT_NOTHING_TO_UNDO, EXIT_REFUSED, HOOK, HOOK_TIMEOUT_SECONDS,
};
use mountwarden_node::runtime::Edits;
use mountwarden_node::{Event, Subject};
use mountwarden_policy::plan::Device;
use mountwarden_policy::spec::Spec;
use mountwarden_policy::{Engine, Keyword, Settings, ShimNote, annotations};

use crate::announced;
use crate::messages::{self, Adjustment, CreateContainer, Hook, Hooks, LinuxAdjustment};

/// The engine announces one container at a time, so each waits for all before it.
const MAX_JUDGING: Duration = Duration::from_millis(500);
/// A container that was created just before the plugin connected starts just after.
const SECOND_LOOK: Duration = Duration::from_secs(10);

pub struct Plugin {
    engine: Engine,
    home: Home,
    /// The default first.
    handlers: Arc<Mutex<Vec<Handler>>>,
    pub socket: PathBuf,
    /// Why connecting would do harm.
    pub obstacle: Option<String>,
    /// Where the config requires the plugin: the first release that heeds that.
    required_from: Option<[u32; 2]>,
    pub connected_to: Option<String>,
}

impl Plugin {
    /// Reads its registration. `None` if it is not installed.
    pub fn load() -> Result<Option<Self>> {
        let root = Sysroot::live()?;
        let Some(NriRegistration { engine, registration }) = Ledger::read(&root)?.plugin else {
            return Ok(None);
        };
        let nri = nri::of(&root, engine, &registration.wiring)?;
        Ok(Some(Self {
            engine,
            home: root.home,
            handlers: Arc::new(registration.wiring.handlers.into()),
            obstacle: nri.obstacle,
            required_from: nri.requires_plugin.then_some(nri.config.required_plugins_since),
            socket: nri.socket,
            connected_to: None,
        }))
    }

    /// Returns whether it is still installed. What cannot be read changes nothing.
    pub fn reload(&mut self) -> bool {
        let Ok(loaded) = Self::load() else { return true };
        let Some(new) = loaded else { return false };
        let (handlers, connected_to) = (self.handlers.clone(), self.connected_to.take());
        *self = Self { engine: self.engine, handlers, connected_to, ..new };
        true
    }

    fn handler(&self, name: &str) -> Option<Handler> {
        let handlers = self.handlers.lock().unwrap_or_else(PoisonError::into_inner);
        handlers.iter().find(|handler| name.is_empty() || handler.name == name).cloned()
    }

    /// Has the hook judge what the spec shows. Returns its exit code, and what it has said.
    fn judge(&self, id: &str, spec: &[u8], timeout: Duration) -> Option<(u8, String)> {
        let mut judge = Command::new(self.home.program(HOOK));
        judge.args(["announced", "--engine", self.engine.word(), "--id", id]);
        let (status, reason) = subprocess::capture(&mut judge, spec, timeout).ok()?;
        Some((status.code()?.try_into().ok()?, reason))
    }

    fn hook(&self, args: &[&str], env: Option<String>) -> Vec<Hook> {
        vec![Hook {
            path: self.home.program(HOOK).to_string_lossy().into(),
            args: [HOOK].iter().chain(args).map(|&word| word.into()).collect(),
            env: Vec::from_iter(env),
            timeout_seconds: Some(HOOK_TIMEOUT_SECONDS.into()),
        }]
    }

    /// Whether to have the engine ask again once it has made its changes. It fails a container if
    /// that goes unanswered, which `required_plugins` alone does not for the first after a crash.
    /// An engine too old for `required_plugins` rejects a plugin that wants this.
    pub fn validates(&self, engine: &messages::Engine) -> bool {
        self.required_from.is_some_and(|first| daemon::release_in(&engine.version) >= Some(first))
    }

    /// Notes that from now on, the engine announces each new container.
    pub fn synchronized(&mut self, messages::Engine { name, version }: &messages::Engine) {
        let engine = self.connected_to.insert(format!("{name} {version}"));
        Subject::default().log(Event::NRI_CONNECTED, format!("the NRI plugin serves {engine}"));
        let (handlers, command) = (self.handlers.clone(), self.home.program(CLI));
        // Reading the handlers asks the engine, which may be waiting for us.
        let _ = std::thread::Builder::new().spawn(move || {
            if let Some(now) = read_handlers() {
                *handlers.lock().unwrap_or_else(PoisonError::into_inner) = now;
            }
            report_missed(&command);
            std::thread::sleep(SECOND_LOOK);
            report_missed(&command);
        });
    }

    /// Answers for a new container. An error refuses it. After `timeout` the engine drops the
    /// plugin, and starts the container without it.
    pub fn create(
        &mut self,
        request: CreateContainer,
        timeout: Duration,
    ) -> Result<Adjustment, String> {
        let CreateContainer { pod, container } = request;
        // One that is not known is guarded: most handlers are runc with other options.
        let handler = self.handler(&pod.runtime_handler);
        if handler.as_ref().is_some_and(|it| matches!(it.guard, Guard::Missing(_))) {
            return Ok(Adjustment::default());
        }
        let mut annotations = pod.annotations;
        annotations.retain(|key, _| key.starts_with(annotations::PREFIX));
        let spec = announced::spec(self.engine, &container, &annotations).map(|it| it.to_string());
        let timeout = MAX_JUDGING.min(timeout / 4);
        // Any failure leaves it all to the hook.
        let (needs_poststop, linux) =
            match spec.as_ref().and_then(|it| self.judge(&container.id, it.as_bytes(), timeout)) {
                Some((EXIT_REFUSED, reason)) => return Err(reason),
                Some((EXIT_NOTHING_TO_UNDO, _)) => (false, None),
                Some((0, json)) => (true, with_devices(&json)),
                _ => (true, None),
            };
        if container.hooks.create_runtime.iter().any(|it| Path::new(&it.path).ends_with(HOOK)) {
            return Ok(Adjustment { annotations, hooks: Hooks::default(), linux });
        }
        // As the shim would, so that the hook can tell what a runtime such as NVIDIA's has added.
        let edits = handler.is_some_and(|it| Edits::of(&it.configured) != Edits::No);
        let spec = spec.filter(|_| edits).and_then(|json| Spec::parse(json.as_bytes()).ok());
        let mut hooks = Hooks {
            create_runtime: self.hook(&["create-runtime", "--engine", self.engine.word()], None),
            poststop: self.hook(&["poststop"], spec.and_then(|it| ShimNote::of(&it).to_variable())),
        };
        hooks.poststop.retain(|_| needs_poststop || edits);
        Ok(Adjustment { annotations, hooks, linux })
    }
}

/// Adds the devices that the hook has printed.
fn with_devices(json: &str) -> Option<LinuxAdjustment> {
    let device = |(path, major, minor)| messages::Device {
        path,
        kind: "c".into(),
        major,
        minor,
        file_mode: Some(Device::MODE),
    };
    let devices =
        Vec::from_iter(serde_json::from_str::<Vec<_>>(json).ok()?.into_iter().map(device));
    (!devices.is_empty()).then_some(LinuxAdjustment { devices })
}

/// The handlers as the engine's files have them now, and as they would be without a shim.
fn read_handlers() -> Option<Vec<Handler>> {
    let root = Sysroot::live().ok()?;
    let ledger = Ledger::read(&root).ok()?;
    let NriRegistration { engine, mut registration } = ledger.plugin.clone()?;
    registration.wiring.changes = ledger.changes_of(engine).into();
    Some(registration.rewire(&root, engine, &Settings::default()).ok()?.handlers)
}

fn report_missed(command: &Path) {
    if let Err(error) = subprocess::output(Command::new(command).args(["nri", "--report-missed"])) {
        let error =
            error.context("cannot judge the containers that started without the NRI plugin");
        Subject::default().log(Event::WARNED, error);
    }
}

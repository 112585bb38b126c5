//! Moves one engine from its config to another, or leaves it as it was.

use anyhow::{Context, Result, anyhow};
use mountwarden_console::output;
use mountwarden_engines::{
    self as engines, Daemon, Ledger, Registration, Step, Sysroot, View, Wiring, cri, either,
};
use mountwarden_policy::Engine;

use super::restart::{Options, Restart};

pub struct Switch {
    engine: Engine,
    previous: Option<Registration>,
    /// `None` for an uninstall.
    next: Option<Registration>,
    pub steps: Vec<Step>,
    /// Where the engine goes if this fails.
    fallback: (Option<Registration>, Vec<Step>),
    daemon: Option<Daemon>,
    /// Whether the running engine lacks what the files will say.
    is_outdated: bool,
    restart: Option<Restart>,
}

impl Switch {
    /// Changes nothing. `view` is the node without the engine's previous registration.
    pub fn plan(
        engine: Engine,
        view: &View,
        ledger: &Ledger,
        next: Option<Registration>,
        options: &Options,
    ) -> Result<Self> {
        let (root, previous) = (view.root, ledger.engines.get(&engine).cloned());
        let known = next.as_ref().or(previous.as_ref()).context("nothing is installed")?;
        let steps = view.steps_to(next.as_ref().map_or(&[], |next| &next.wiring.changes));

        // What an unfinished run wrote has never been seen to work.
        let proven = previous.clone().filter(|previous| !previous.unfinished);
        let back = |step: &Step| {
            let path = step.path();
            Ok(Step::file(path, if proven.is_some() { root.read(path) } else { view.read(path) }?))
        };
        let back = steps.iter().rev().map(back).collect::<Result<_>>()?;

        let daemon = root.is_live.then(|| known.wiring.daemon()).flatten();
        let outdated = previous.as_ref().and_then(|previous| previous.outdated);
        let is_outdated = steps.iter().any(|step| step.is_needed(root))
            || daemon.is_some_and(|daemon| Some(daemon.0) == outdated)
            || daemon.is_some()
                && next.is_some()
                && engines::confirm(engine, &known.wiring).is_err();
        let remembered =
            known.restart_command.as_deref().or(known.wiring.restart_command.as_deref());
        let command = options.restart_command.as_deref().or(remembered);
        let was_interrupted = outdated.is_some() && proven.is_none();
        let must_restart = match (daemon, &known.wiring.socket) {
            (_, None) => false,
            _ if options.no_restart || !root.is_live => false,
            (Some(_), _) => is_outdated,
            (None, _) => was_interrupted && command.is_some(),
        };
        if let (true, None, Some(socket)) = (must_restart, &previous, &known.wiring.socket) {
            cri::status(socket).with_context(|| {
                format!("the CRI health check of {engine} failed, so nothing was changed")
            })?;
        }
        let restart = must_restart.then(|| Restart::new(engine, daemon, command, options));
        let (restart, fallback) = (restart.transpose()?, (proven, back));
        Ok(Self { engine, previous, next, steps, fallback, daemon, is_outdated, restart })
    }

    pub fn show(&self, root: &Sysroot) -> Result<()> {
        self.steps.iter().try_for_each(|step| step.show(root))?;
        let announce = |restart: &Restart| output::line(format!("Would run: {}", restart.command));
        self.restart.iter().try_for_each(announce)
    }

    /// Whether the engine will go on running with its old config.
    pub fn leaves_restart(&self) -> bool {
        self.is_outdated && self.daemon.is_some() && self.restart.is_none()
    }

    pub fn run(&self, root: &Sysroot, ledger: &mut Ledger) -> Result<()> {
        let mut interim = self.next.clone().or(self.previous.clone()).unwrap_or_default();
        let socket_only = Wiring { socket: interim.wiring.socket.clone(), ..Wiring::default() };
        let outdated = self.daemon.map(|daemon| daemon.0);
        if self.is_outdated || self.restart.is_some() {
            interim.wiring.changes =
                either(ledger.changes_of(self.engine), &interim.wiring.changes);
            interim.outdated = outdated.or(self.previous.as_ref().and_then(|it| it.outdated));
            interim.unfinished = true;
            ledger.note_dirs(root, &self.steps);
            self.record(root, ledger, Some(interim))?;
        }
        // An engine with no daemon goes by its files at once.
        let at_once =
            self.next.as_ref().filter(|next| root.is_live && next.wiring.socket.is_none());
        let changed = (self.steps.iter().try_for_each(|step| apply_and_report(step, root)))
            .and_then(|()| {
                at_once.map_or(Ok(()), |next| engines::confirm(self.engine, &next.wiring))
            });
        if let Err(error) = changed {
            self.fall_back(root, ledger).with_context(|| format!("{error:#}"))?;
            return Err(error.context(format!("{} is as it was", self.engine)));
        }
        if let Some(restart) = &self.restart {
            output::line(format!("Restarting {}. Its containers keep running.", self.engine))?;
            let wiring = self.next.as_ref().map_or(&socket_only, |next| &next.wiring);
            if let Err(error) = restart.run(wiring, self.daemon) {
                let failure = format!("{} did not come back: {error:#}", self.engine);
                self.fall_back(root, ledger).with_context(|| failure.clone())?;
                let is_untouched = self.daemon.is_some() && socket_only.daemon() == self.daemon;
                let again = if is_untouched { Ok(()) } else { restart.run(&socket_only, None) };
                return Err(match again {
                    Ok(()) => anyhow!("{failure}. Its old config is restored, and it runs"),
                    Err(error) => anyhow!(
                        "{failure}. Its old config is restored, but it is STILL DOWN ({error:#}); \
                         read its log, and start it"
                    ),
                });
            }
        }
        let outdated = outdated.filter(|_| self.leaves_restart());
        ledger.not_restarted.extend(outdated.filter(|_| self.next.is_none()));
        self.record(root, ledger, self.next.clone().map(|next| Registration { outdated, ..next }))
    }

    fn fall_back(&self, root: &Sysroot, ledger: &mut Ledger) -> Result<()> {
        let (registration, steps) = &self.fallback;
        (steps.iter().try_for_each(|step| step.apply(root)))
            .context("the old config could not be restored; run mountwarden uninstall")?;
        // A ledger that says too much does no harm, and must not keep the engine down.
        let _ = self.record(root, ledger, registration.clone());
        Ok(())
    }

    fn record(&self, root: &Sysroot, ledger: &mut Ledger, now: Option<Registration>) -> Result<()> {
        ledger.engines.remove(&self.engine);
        ledger.engines.extend(now.map(|registration| (self.engine, registration)));
        ledger.save(root)
    }
}

/// Names each text file that it changes.
pub fn apply_and_report(step: &Step, root: &Sysroot) -> Result<()> {
    let is_needed = step.is_needed(root);
    step.apply(root)?;
    let (Step::File { path, text, .. }, true) = (step, is_needed) else { return Ok(()) };
    output::line(format!("{} {}", if text.is_some() { "Wrote" } else { "Removed" }, path.display()))
}

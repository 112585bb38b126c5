//! What stays unguarded on a node where mountwarden is installed.

use std::collections::BTreeSet;

use anyhow::Result;
use mountwarden_engines::{
    self as engines, Guard, HiddenRule, Ledger, Registration, Sysroot, USE_THE_SHIM, Wiring,
};
use mountwarden_node::Store;
use mountwarden_node::cluster::chart::{self, CHARTS_GRANT};
use mountwarden_policy::{Engine, Identity, Rule, Settings, keywords, listed};
use mountwarden_scan::containers;
use mountwarden_scan::running::{self, Live};

use crate::advice;
use crate::detect::MODULES;
use crate::installed::Installed;

keywords! {
    /// What a gap leaves unguarded.
    Kind {
        Registration = "registration",
        /// The engine's config will lose our changes.
        Boot = "boot",
        Handler = "handler",
        Pod = "pod",
        Rule = "rule",
    }
}

pub struct Gap {
    pub kind: Kind,
    /// The file, handler, pod or rule.
    pub names: Vec<String>,
    pub what: String,
    pub fix: String,
}

impl Gap {
    fn new(kind: Kind, name: impl ToString, what: String, fix: impl Into<String>) -> Self {
        Self { kind, names: vec![name.to_string()], what, fix: fix.into() }
    }
}

/// Every gap of an engine that was registered earlier.
pub fn of(installed: &Installed) -> Result<Vec<Gap>> {
    let &Installed { root, engine, known, settings, is_spare, .. } = installed;
    let mut gaps = of_registration(installed);
    if !is_spare {
        gaps.extend(of_config(root, engine, &known.wiring, settings));
        gaps.extend(of_running(engine, &known.wiring, settings)?);
    }
    Ok(gaps)
}

/// How to repeat an install.
pub fn reinstall(engine: Engine, known: &Registration) -> String {
    let way = match (known.request.nri, known.request.hook_only) {
        (true, _) => " --nri",
        (_, true) => " --hook-only",
        _ => "",
    };
    advice::install(format!("mountwarden install --engine {engine}{way}"))
}

/// What another install would have to do.
fn of_registration(installed: &Installed) -> Vec<Gap> {
    let &Installed { root, engine, known, .. } = installed;
    let gap = |name: &str, what| Gap::new(Kind::Registration, name, what, reinstall(engine, known));
    let wanted = match &installed.wanted {
        Ok(wanted) => wanted,
        Err(error) => return vec![gap("config", format!("{error:#}"))],
    };
    let overwritten = wanted.changes.iter().filter(|change| {
        !root.read(&change.path).ok().flatten().is_some_and(|now| change.is_met_by(&now))
    });
    let mut gaps = Vec::from_iter(overwritten.map(|change| {
        let path = change.path.to_string_lossy();
        let what =
            format!("{path} was overwritten, or has a handler that is newer than the install");
        gap(&path, what)
    }));
    if let Some(daemon) = known.wiring.daemon() {
        if let Some(Err(error)) = installed.connection() {
            let fix = advice::either(
                "read the log of the container nri in the chart's pod",
                "systemctl restart mountwarden-nri",
            );
            gaps.push(Gap::new(Kind::Registration, "plugin", format!("{error:#}"), fix));
        } else if known.outdated == Some(daemon.0) {
            gaps.push(gap("daemon", format!("{engine} has not restarted since the install")));
        } else if let Err(error) = engines::confirm(engine, wanted) {
            gaps.push(gap("daemon", format!("{error:#}")));
        }
    }
    if known.unfinished && gaps.is_empty() {
        gaps.push(gap("install", "an install or an uninstall was interrupted".into()));
    }
    gaps
}

/// Other handlers, and the rules that this engine hides.
pub fn of_config(root: &Sysroot, engine: Engine, wiring: &Wiring, settings: &Settings) -> Vec<Gap> {
    let mut gaps = Vec::from_iter(wiring.unguarded().map(|(name, why)| {
        let fix = "limit who may use it, with an admission policy on its RuntimeClass";
        Gap::new(Kind::Handler, name, format!("the handler {name}: {why}"), fix)
    }));
    let regenerated = (engines::definition(engine).regenerated_by)(root, wiring);
    gaps.extend(regenerated.map(|platform| {
        let what = format!("each boot, until the next install: {platform} writes the config anew");
        let fix = advice::either(
            "roll out the chart's value uninstall=true, and then nri.enabled=true",
            "mountwarden uninstall, then mountwarden install --nri",
        );
        Gap::new(Kind::Boot, platform, what, fix)
    }));
    let by_hook = wiring.handlers.iter().any(|it| matches!(it.guard, Guard::Hook | Guard::Plugin));
    let mut hidden = (engines::definition(engine).hidden_rules)(by_hook);
    if by_hook {
        let why = "the hook cannot tell a restore, and sees no exec";
        hidden.push(HiddenRule { rule: Rule::Restore, why, fix: USE_THE_SHIM });
    }
    let gap = |rule: Rule, why: &str, fix: &str| {
        Gap::new(Kind::Rule, rule, format!("the rule {rule}: {why}"), fix)
    };
    gaps.extend(hidden.iter().map(|hidden| gap(hidden.rule, hidden.why, hidden.fix)));
    for module in MODULES.iter().filter(|it| (it.is_enabled)() && !it.is_set(settings)) {
        let key = module.key;
        let fix = advice::either(
            format!(
                "the log of the container install says why. The chart's value node.{key}=true \
                 overrides it"
            ),
            format!(
                "mountwarden install --upgrade sets {key} = true in node.toml, or says why not. \
                 It leaves a value of yours as it is"
            ),
        );
        let why = format!("a missing {} {} passes", module.name, module.mark);
        gaps.push(gap(Rule::SecurityModule, &why, &fix));
    }
    gaps
}

/// Pods older than the install, and handlers that only the running engine knows of.
pub fn of_running(engine: Engine, wiring: &Wiring, settings: &Settings) -> Result<Vec<Gap>> {
    let definition = engines::definition(engine);
    let mut gaps = Vec::from_iter((definition.unknown_handlers)(wiring).into_iter().map(|name| {
        let what = format!("the handler {name}: it is in no file that install has read");
        Gap::new(Kind::Handler, name, what, "list its file under imports, and install again")
    }));
    // The plugin guards the containers of a pod that is older than the shim.
    let plugin = Ledger::read(&Sysroot::live()?).ok().and_then(|it| it.plugin);
    let by_hook = wiring.shims().next().is_none() || plugin.is_some_and(|it| it.engine == engine);
    let names = unjudged(engine, settings, |it| !(by_hook && it.is_sandbox()))?;
    if !names.is_empty() {
        let things = if definition.runs_pods() { "pods" } else { "containers" };
        let fix = (definition.fix_for_older)(by_hook);
        let by_plugin = wiring.handlers.iter().any(|it| it.guard == Guard::Plugin);
        let which =
            if by_plugin { "that started without the plugin" } else { "older than the install" };
        let what = format!("{things} {which}: {}", listed(&names));
        gaps.push(Gap { kind: Kind::Pod, names, what, fix: fix.into() });
    }
    Ok(gaps)
}

/// The pods whose containers only the NRI plugin can guard.
pub fn older_than_the_shim(engine: Engine, settings: &Settings) -> Result<Vec<String>> {
    unjudged(engine, settings, Identity::is_sandbox)
}

/// Names those that started without mountwarden. The chart's own must, and may do anything.
fn unjudged(
    engine: Engine,
    settings: &Settings,
    counts: impl Fn(&Identity) -> bool,
) -> Result<Vec<String>> {
    let (mut all, _) = running::with_specs(settings)?;
    all.retain(|it| it.engine == Some(engine) && counts(&it.bundle.identity) && !it.was_judged());
    if !all.is_empty() && chart::is_on_node() {
        let (_, policy) = Store::of_node().in_force();
        all.retain(|it| policy.grants_for(&it.bundle.identity).all(|it| it.name != CHARTS_GRANT));
    }
    let name = |it: &Live| match containers::names(&it.bundle.identity, &it.running.id) {
        [namespace, pod, _] if it.bundle.identity.pod().is_some() => format!("{namespace}/{pod}"),
        [_, _, id] => id,
    };
    Ok(Vec::from_iter(BTreeSet::from_iter(all.iter().map(name))))
}

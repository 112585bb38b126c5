//! Whether each engine runs, and calls programs that work.

use std::path::Path;
use std::process::Command;

use mountwarden_engines::nri::{self, WithoutPlugin};
use mountwarden_engines::{self as engines, Ledger, Registration, Sysroot, subprocess};
use mountwarden_node::paths::{AGENT, HOOK};
use mountwarden_policy::{Engine, Settings, listed};

use super::{Check, Finding, Status, proof};
use crate::coverage::{self, Gap, Kind};
use crate::detect::Node;
use crate::installed::{self, Installed};
use crate::{advice, integrity, programs, selinux};

const ENGINE: Check = Check("engine");
const NRI: Check = Check("nri");
const REGISTRATION: Check = Check("registration");

pub fn all(root: &Sysroot, settings: &Settings) -> Vec<Finding> {
    let ledger = match Ledger::read(root) {
        Ok(ledger) => ledger,
        Err(error) => return vec![unreadable(error)],
    };
    let installed = installed::all(root, &ledger, settings);
    let mut findings = Vec::from_iter(installed.iter().flat_map(one));
    let node = Node::of(root, &installed);
    let mismatches = node.mismatches(settings).into_iter().filter(|_| ledger.is_installed());
    findings.extend(mismatches.map(|it| Check("settings").fail(it.what, it.fix)));
    let damaged = damage(root, &ledger, settings);
    for engine in engines::detect(root).into_iter().filter(|it| !ledger.registered().contains(it)) {
        let status = if ledger.is_installed() { Status::Warn } else { Status::Fail };
        let fix = advice::either(
            format!("set the chart's value engine={engine}"),
            format!("mountwarden install --engine {engine}"),
        );
        let message = format!("not installed for {engine}");
        findings.push(REGISTRATION.finding(status, message, Some(fix)));
    }
    if findings.is_empty() {
        findings.push(ENGINE.fail(engines::none_found(), "install one of them"));
    }
    damaged.into_iter().chain(findings).collect()
}

fn unreadable(error: anyhow::Error) -> Finding {
    REGISTRATION.fail(error, format!("then {}", advice::install("run mountwarden install")))
}

fn damage(root: &Sysroot, ledger: &Ledger, settings: &Settings) -> Vec<Finding> {
    let programs = integrity::programs(root, ledger).into_iter().filter_map(|program| {
        let fault = format!("{} {}", root.home.program(&program.name).display(), program.fault?);
        Some(REGISTRATION.fail(fault, programs::FIX))
    });
    let runtimes = integrity::runtimes(root, ledger, settings).into_iter();
    let missing = runtimes.filter(|runtime| !runtime.is_there);
    let agent = root.home.program(AGENT);
    let mislabelled = selinux::fault_for_systemd(&agent).map(|fault| {
        let fix = "restorecon -R that directory, or install again with another prefix";
        REGISTRATION.fail(format!("{} {fault}", agent.display()), fix)
    });
    let missing = missing.map(|it| REGISTRATION.fail(it.fault(), it.fix(root)));
    programs.chain(mislabelled).chain(missing).collect()
}

fn one(installed: &Installed) -> Vec<Finding> {
    let &Installed { root, engine, known, is_spare, .. } = installed;
    let mut findings = vec![match (engines::definition(engine).health)(&known.wiring) {
        Ok(answer) => ENGINE.ok(answer),
        Err(error) => ENGINE.fail(error, format!("start {engine}, or read its log")),
    }];
    findings.extend(broken_programs(root, engine, known));
    let denied = selinux::check(root, known.wiring.daemon()).err();
    let uninstall = advice::either("set the chart's value uninstall=true", "mountwarden uninstall");
    findings.extend(denied.map(|it| REGISTRATION.fail(it, format!("{uninstall}, until then"))));
    let is_up = findings.iter().all(|finding| finding.status == Status::Ok);
    let (overwritten, rest): (Vec<_>, Vec<_>) = match coverage::of(installed) {
        Ok(gaps) => gaps.into_iter().partition(|gap| gap.kind == Kind::Registration),
        Err(error) => return vec![unreadable(error)],
    };
    let handlers = listed(known.wiring.guarded());
    if let Some(connection) = installed.connection() {
        let connected = connection.iter();
        findings
            .extend(connected.map(|it| NRI.ok(format!("the plugin serves {it}, for {handlers}"))));
        findings.push(without_plugin(root, engine, known, is_spare));
    } else if overwritten.is_empty() {
        findings.push(REGISTRATION.ok(format!("{engine} names mountwarden for {handlers}")));
    }
    // The shim would refuse the probe first. And without its plugin, an engine would start it.
    let can_probe = !known.request.nri || !is_spare && overwritten.is_empty();
    findings.extend(overwritten.into_iter().map(|gap| REGISTRATION.fail(gap.what, gap.fix)));
    if is_up && can_probe {
        findings.extend(proof::refusals(root, engine, known));
    }
    findings
        .extend(rest.into_iter().map(|Gap { what, fix, .. }| Check("unguarded").warn(what, fix)));
    findings
}

fn without_plugin(root: &Sysroot, engine: Engine, known: &Registration, is_spare: bool) -> Finding {
    let nri = nri::of(root, engine, &known.wiring);
    match nri.map(|nri| nri.without_plugin(root, &known.wiring)) {
        Err(error) => NRI.fail(error, format!("correct {engine}'s config")),
        Ok(WithoutPlugin::Refuses) => {
            NRI.ok(format!("it fails closed: {engine}'s config requires the plugin"))
        }
        Ok(_) if is_spare => {
            NRI.ok(format!("without the plugin, {engine} still calls mountwarden"))
        }
        Ok(WithoutPlugin::StartsUnjudged(fix)) => NRI.warn(
            format!("it fails open: without the plugin, {engine} starts containers unjudged"),
            fix,
        ),
    }
}

/// A shim's `--version` is its runtime's, so this tries both.
fn broken_programs(root: &Sysroot, engine: Engine, known: &Registration) -> Vec<Finding> {
    let hook = root.home.program(HOOK);
    let (runtime, reinstall) = (advice::setting("runtime"), coverage::reinstall(engine, known));
    let fix = format!("check {runtime} and the handlers beside it; then {reinstall}");
    let error = |program: &Path| subprocess::output(Command::new(program).arg("--version")).err();
    let errors = known.wiring.shims().chain([hook.as_path()]).filter_map(error);
    errors.map(|error| REGISTRATION.fail(error, &fix)).collect()
}

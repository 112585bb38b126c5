//! Whether each engine runs, and calls programs that work.

use std::path::Path;
use std::process::Command;

use mountwarden_node::paths::HOOK;
use mountwarden_policy::text::listed;
use mountwarden_policy::{Engine, Settings};

use super::{Check, Finding, Status, proof};
use crate::coverage::{self, Gap, Kind};
use crate::detect::Node;
use crate::edit::Root;
use crate::engines;
use crate::ledger::{Ledger, Registration};
use crate::{integrity, programs, subprocess};

const ENGINE: Check = Check("engine");
const REGISTRATION: Check = Check("registration");

pub fn all(root: &Root, settings: &Settings) -> Vec<Finding> {
    let ledger = match Ledger::read(root) {
        Ok(ledger) => ledger,
        Err(error) => return vec![REGISTRATION.fail(error, "then run mountwarden install")],
    };
    let mut findings = Vec::new();
    for (&engine, known) in &ledger.engines {
        findings.extend(one(root, engine, known, settings));
    }
    let node = Node { root, engines: ledger.wirings(root, settings) };
    let mismatches = node.mismatches(settings).into_iter().filter(|_| !ledger.engines.is_empty());
    findings.extend(mismatches.map(|it| Check("settings").fail(it.what, it.fix)));
    let damaged = damage(root, &ledger, settings);
    for engine in engines::detect(root).into_iter().filter(|it| !ledger.engines.contains_key(it)) {
        let status = if ledger.engines.is_empty() { Status::Fail } else { Status::Warn };
        let fix = format!("mountwarden install --engine {engine}");
        findings.push(REGISTRATION.finding(
            status,
            format!("not installed for {engine}"),
            Some(fix),
        ));
    }
    if findings.is_empty() {
        findings.push(ENGINE.fail(engines::none_found(), "install one of them"));
    }
    damaged.into_iter().chain(findings).collect()
}

fn damage(root: &Root, ledger: &Ledger, settings: &Settings) -> Vec<Finding> {
    let programs = integrity::programs(root, ledger).into_iter().filter_map(|program| {
        let fault = format!("{} {}", programs::path_of(&program.name).display(), program.fault?);
        Some(REGISTRATION.fail(fault, programs::FIX))
    });
    let runtimes = integrity::runtimes(root, ledger, settings).into_iter();
    let missing = runtimes.filter(|runtime| !runtime.is_there);
    programs.chain(missing.map(|it| REGISTRATION.fail(it.fault(), it.fix(root)))).collect()
}

fn one(root: &Root, engine: Engine, known: &Registration, settings: &Settings) -> Vec<Finding> {
    let mut findings = vec![is_up(engine, known)];
    findings.extend(broken_programs(engine, known));
    let is_up = findings.iter().all(|finding| finding.status == Status::Ok);
    let (overwritten, rest): (Vec<_>, Vec<_>) = match coverage::of(root, engine, known, settings) {
        Ok(gaps) => gaps.into_iter().partition(|gap| gap.kind == Kind::Registration),
        Err(error) => {
            return vec![REGISTRATION.fail(error, "run this as root, on the node itself")];
        }
    };
    if overwritten.is_empty() {
        let handlers = listed(known.wiring.guarded());
        findings.push(REGISTRATION.ok(format!("{engine} names mountwarden for {handlers}")));
    }
    findings.extend(overwritten.into_iter().map(|gap| REGISTRATION.fail(gap.what, gap.fix)));
    if is_up {
        findings.extend(proof::refusals(engine, known));
    }
    findings
        .extend(rest.into_iter().map(|Gap { what, fix, .. }| Check("unguarded").warn(what, fix)));
    findings
}

fn is_up(engine: Engine, known: &Registration) -> Finding {
    (engines::definition(engine).health)(&known.wiring).map_or_else(
        |error| ENGINE.fail(error, format!("start {engine}, or read its log")),
        |it| ENGINE.ok(it),
    )
}

/// A shim's `--version` is its runtime's, so this tries both.
fn broken_programs(engine: Engine, known: &Registration) -> Vec<Finding> {
    let hook = programs::path_of(HOOK);
    let fix =
        format!("check the runtimes in node.toml, and run {}", coverage::reinstall(engine, known));
    let error = |program: &Path| subprocess::output(Command::new(program).arg("--version")).err();
    let errors = known.wiring.shims().chain([hook.as_path()]).filter_map(error);
    errors.map(|error| REGISTRATION.fail(error, &fix)).collect()
}

//! The checks that are the same under every engine.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::paths::{LAST_VALID_POLICY, LAST_VALID_SETTINGS, LEDGER, PODS_DIR};
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{JOURNAL_SOCKET, SYSLOG_SOCKET, Store, damage, now};
use mountwarden_policy::{Identity, Mode, Verdict, quoted, timestamp};
use mountwarden_scan::containers::Scan;
use rustix::mount::{FsOpenFlags, fsopen};

use super::{Check, Finding};
use crate::held::Held;
use crate::{advice, kernel, places};

const EXPIRY_WARNING_SECONDS: i64 = 7 * 24 * 60 * 60;

pub fn kernel() -> Vec<Finding> {
    let check = Check("kernel");
    let mut findings = vec![match kernel::check() {
        Ok(()) => check.ok(kernel::name()),
        Err(lack) => check.fail(lack, kernel::FIX),
    }];
    if let Err(error) = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC) {
        findings
            .push(check.warn(format!("unions cannot use overlayfs: {error}"), "modprobe overlay"));
    }
    if !Path::new("/dev/fuse").exists() {
        findings.push(check.warn("with no /dev/fuse, no pod can have FUSE", "modprobe fuse"));
    }
    findings
}

pub fn prefix(root: &Sysroot, prefix: &Path) -> Finding {
    match places::check_prefix(root, prefix) {
        Ok(()) => Check("prefix").ok(format!("{} can hold the programs", prefix.display())),
        Err(fault) => Check("prefix").fail(fault, "choose another prefix"),
    }
}

pub fn policy(root: &Sysroot, node: &Loaded) -> Vec<Finding> {
    let check = Check("policy");
    let mut findings =
        Vec::from_iter(node.stale.iter().map(|why| check.fail(why, "correct that line")));
    findings.extend(Held::read().map(|Held { reason, is_invalid, .. }| {
        let fix = match is_invalid {
            true => "correct the chart's value, or the ConfigMap, that the file is named for",
            false => "grant what they need, delete their pods, or set the chart's value force=true",
        };
        check.warn(format!("the chart's policy is held back, because {reason}"), fix)
    }));
    let policy = match Store::of_node().compile() {
        Ok((_, compiled)) => compiled.policy,
        Err(_) => {
            let stale = Store::of_node().load(&Identity::Standalone).stale;
            findings.extend(stale.map(|why| check.fail(why, "mountwarden policy lint")));
            return findings;
        }
    };
    let fix = advice::toward_enforcing(&policy.mode).unwrap_or_default();
    findings.push(match policy.mode.value {
        Mode::Enforce => {
            check.ok(format!("valid and enforced, with {} grants", policy.grants.len()))
        }
        Mode::Audit => check.warn("valid, in audit mode: no violation is refused", fix),
        Mode::Observe => check.warn(
            "valid, in observe mode: no violation is refused, and no pod gets a union or FUSE",
            fix,
        ),
    });
    let ledger = Ledger::read(root).ok().filter(|_| node.settings.selinux).unwrap_or_default();
    for grant in policy.grants.iter().map(|grant| &grant.value) {
        let engines = ledger.registered().into_iter().filter(|_| !grant.has_expired(now()));
        findings.extend(engines.filter_map(|it| grant.allows.label_loss(it)).map(|loss| {
            check.warn(
                format!("grant {} {loss}", quoted(&grant.name)),
                "keep it to workloads that you trust so far, and add waive = [\"security-module\"]",
            )
        }));
        let soon = grant.expires.filter(|at| (0..EXPIRY_WARNING_SECONDS).contains(&(at - now())));
        findings.extend(soon.map(|at| {
            let message = format!("grant {} expires at {}", quoted(&grant.name), timestamp(at));
            check.warn(message, "extend it, or what relies on it is refused at its next start")
        }));
    }
    let all = Scan::of_node(&policy, &node.settings, None).unwrap_or_default().all;
    let offenders =
        all.iter().filter(|one| one.decision.verdict != Verdict::Allow && one.engine.is_some());
    if let count @ 1.. = offenders.count() {
        let message = format!("running, finished or refused containers that break it: {count}");
        findings.push(check.warn(message, "mountwarden scan, then mountwarden policy suggest"));
    }
    findings
}

pub fn state(node: &Loaded) -> Vec<Finding> {
    let check = Check("state");
    let finding = |path: PathBuf| {
        let fix = match path.to_str().unwrap_or_default() {
            // The check of the registration names it, and fails.
            LEDGER => return None,
            LAST_VALID_POLICY | LAST_VALID_SETTINGS => {
                "the next start writes it anew, if the files in /etc/mountwarden are right"
            }
            _ if path.starts_with(PODS_DIR) => {
                "restart its container, if that still runs; the agent then removes the record"
            }
            _ => "remove it, or leave that to the next program that needs it",
        };
        Some(check.warn(format!("{} is damaged", path.display()), fix))
    };
    damage::find(&node.settings).into_iter().filter_map(finding).collect()
}

pub fn agent() -> Finding {
    match agent_link::notify_and_wait(&Notice::Ping) {
        true => Check("agent").ok("it answers"),
        false => Check("agent").warn(
            "it does not answer: no FUSE, healing or pruning of logs. Enforcement does not need it",
            advice::either(
                "read the log of the container agent in the chart's pod",
                "systemctl restart mountwarden-agent",
            ),
        ),
    }
}

pub fn journal() -> Finding {
    let (check, fix) = (Check("journal"), "systemctl start systemd-journald");
    let listens = |path| UnixDatagram::unbound().and_then(|socket| socket.connect(path)).is_ok();
    if listens(JOURNAL_SOCKET) {
        check.ok("journald listens; read it with journalctl -t mountwarden")
    } else if listens(SYSLOG_SOCKET) {
        check.warn("only syslog listens, which policy suggest --journal cannot read", fix)
    } else {
        check.warn("neither journald nor syslog listens, so verdicts are not recorded", fix)
    }
}

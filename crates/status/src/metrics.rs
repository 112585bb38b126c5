//! `mountwarden metrics`: Prometheus text, for node-exporter's textfile collector.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_install::coverage::Kind;
use mountwarden_install::detect;
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_node::{Event, Record, counters, now, state};
use mountwarden_policy::{Keyword, Mode, Rule, Scope};

use crate::health::Health;
use crate::page::Page;

#[derive(clap::Args)]
pub struct Args {
    /// Replace this file atomically, in place of printing
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let text = page(&Health::of_node()?)?;
        let Some(path) = self.output else {
            return output::line(text.trim_end()).map(|()| Outcome::Fine);
        };
        let path = std::path::absolute(path)?;
        path.parent().map_or(Ok(()), |dir| files::make_dirs(dir, 0o755))?;
        files::replace(&path, text.as_bytes(), 0o644, Lifetime::UntilReboot)?;
        Ok(Outcome::Fine)
    }
}

pub fn page(health: &Health) -> Result<String> {
    let mut page = Page::default();
    events(&mut page);
    containers(&mut page);
    policy(&mut page, health);
    programs(&mut page, health);
    gaps(&mut page, health);
    page.family("build_info", "The release that wrote these metrics.");
    page.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.family("metrics_timestamp_seconds", "When these metrics were written.");
    page.sample(&[], now() as f64);
    page.text()
}

/// The counters that have no label: each one's name, event and help.
#[rustfmt::skip]
const TOTALS: [(&str, Event, &str); 8] = [
    ("failures_total", Event::FAILED, "Starts refused for an unreadable spec or a plan that failed."),
    ("nri_connections_total", Event::NRI_CONNECTED, "Times that the NRI plugin has connected."),
    ("fuse_mounts_total", Event::FUSE_MOUNTED, "FUSE mounts that the agent made."),
    ("fuse_refusals_total", Event::FUSE_REFUSED, "FUSE mounts that the agent refused."),
    ("fuse_aborts_total", Event::FUSE_ABORTED, "FUSE connections aborted so that a container could end."),
    ("heals_total", Event::HEALED, "Dead CSI mounts that were replaced in running containers."),
    ("unwell_volumes_total", Event::VOLUME_UNWELL, "Volumes that were found dead or hung."),
    ("leaks_removed_total", Event::LEAK_REMOVED, "Removals of mounts that had leaked onto the host."),
];

/// The counters. All but a namespace's start at zero, so that `increase` sees the first event.
fn events(page: &mut Page) {
    let counters = counters::read();
    let count = |event: Event, rule: &str| {
        counters.get(event.name).and_then(|by_rule| by_rule.get(rule)).copied().unwrap_or(0) as f64
    };
    let verdicts = [("deny", Event::DENIED), ("audit", Event::AUDITED)];
    page.family("verdicts_total", "Starts and execs that violated the policy, since boot.");
    for (verdict, event) in verdicts {
        page.sample(&[("verdict", verdict)], count(event, ""));
    }
    page.family("violations_total", "Rules that were violated. One start can violate several.");
    for (verdict, event) in verdicts {
        for rule in Rule::in_scope(Scope::Specs) {
            page.sample(&[("verdict", verdict), ("rule", rule.word())], count(event, rule.word()));
        }
    }
    page.family("namespace_violations_total", "Pods' starts and execs that violated the policy.");
    for (verdict, event) in verdicts {
        for (namespace, count) in
            counters.get(&counters::by_namespace(event.name)).into_iter().flatten()
        {
            page.sample(&[("verdict", verdict), ("namespace", namespace)], *count as f64);
        }
    }
    page.family("missed_starts_total", "Containers that started without the NRI plugin.");
    for (violates, event) in [("false", Event::MISSED), ("true", Event::MISSED_VIOLATION)] {
        page.sample(&[("violates", violates)], count(event, ""));
    }
    page.family("unions_total", "Unions that were made.");
    for (kind, event) in
        [("overlay", Event::OVERLAID), ("seed", Event::SEEDED), ("collect", Event::COLLECTING)]
    {
        page.sample(&[("kind", kind)], count(event, ""));
    }
    for (name, event, help) in TOTALS {
        page.family(name, help).sample(&[], count(event, ""));
    }
}

fn containers(page: &mut Page) {
    let records = Vec::from_iter(state::records().filter(Record::is_running));
    let overlays = records.iter().map(|record| record.overlays.len()).sum::<usize>();
    let fuse_mounts =
        records.iter().flat_map(|record| &record.fuse).flat_map(|it| &it.mounts).count();
    page.family("overlays", "Overlays in running containers.").sample(&[], overlays as f64);
    page.family("fuse_mounts", "FUSE mounts in running containers.")
        .sample(&[], fuse_mounts as f64);
}

fn policy(page: &mut Page, health: &Health) {
    let Health { policy, policy_hash, stale, held, mismatches, .. } = health;
    page.family("policy_stale", "1 if an older policy or node.toml is in force than the newest.");
    page.sample(&[], stale.is_some() || held.is_some());
    page.family("policy_held", "1 if the node holds the chart's policy back for this reason.");
    for (reason, is_invalid) in [("invalid", true), ("refuses", false)] {
        let holds = held.as_ref().is_some_and(|held| held.is_invalid == is_invalid);
        page.sample(&[("reason", reason)], holds);
    }
    page.family("policy_info", "The hash of the policy's files that are in force.");
    page.sample(&[("hash", policy_hash)], 1);
    page.family("policy_enforcing", "0 if the policy's default is observe or audit mode.");
    page.sample(&[], policy.mode.value == Mode::Enforce);
    page.family("policy_mode", "1 for the policy's default mode.");
    for &mode in Mode::ALL {
        page.sample(&[("mode", mode.word())], mode == policy.mode.value);
    }
    page.family("grant_expires_in_seconds", "The time until a grant expires. Negative after that.");
    for grant in policy.grants.iter().map(|grant| &grant.value) {
        if let Some(expires) = grant.expires {
            page.sample(&[("grant", &grant.name)], (expires - now()) as f64);
        }
    }
    page.family("setting_ok", "0 if this setting of node.toml does not fit the node.");
    for key in detect::KEYS {
        page.sample(&[("setting", key)], mismatches.iter().all(|it| it.key != key));
    }
}

fn programs(page: &mut Page, health: &Health) {
    page.family("agent_up", "1 if the agent answers.").sample(&[], health.daemons.is_agent_up);
    page.family("nri_connected", "1 if the NRI plugin is connected. Only where it is installed.");
    if let Some(is_connected) = health.daemons.is_plugin_connected {
        page.sample(&[], is_connected);
    }
    page.family("program_ok", "0 if this program of mountwarden is missing or damaged.");
    for program in &health.programs {
        page.sample(&[("program", &program.name)], program.fault.is_none());
    }
    page.family(
        "runtime_ok",
        "0 if no runtime is at the path that this name of the shim stands for.",
    );
    for runtime in &health.runtimes {
        let shim = runtime.shim.file_name().unwrap_or_default().to_string_lossy();
        let labels = [("shim", &*shim), ("path", &*runtime.path.to_string_lossy())];
        page.sample(&labels, runtime.is_there);
    }
}

fn gaps(page: &mut Page, health: &Health) {
    page.family("registered_engines", "Engines that mountwarden was installed for.");
    page.sample(&[], health.registered_engines as f64);

    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for (engine, gaps) in &health.gaps {
        for &kind in Kind::ALL {
            let of_kind = gaps.iter().filter(|gap| gap.kind == kind).flat_map(|gap| &gap.names);
            names.entry((engine.word(), kind.word())).or_default().extend(of_kind);
        }
    }
    page.family("unguarded", "How many things of each kind mountwarden does not guard.");
    for (&(engine, kind), names) in &names {
        page.sample(&[("engine", engine), ("kind", kind)], names.len() as f64);
    }
    page.family("unguarded_info", "Each thing that mountwarden does not guard.");
    for (&(engine, kind), names) in &names {
        for name in names {
            page.sample(&[("engine", engine), ("kind", kind), ("name", name)], 1);
        }
    }
}

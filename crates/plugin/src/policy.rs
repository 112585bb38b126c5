//! The policy that the cluster has, and a candidate for its place.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_console::output::{self, Outcome};
use mountwarden_files::{children, read_past};
use mountwarden_policy::{Policy, quoted};
use mountwarden_sources::chart::{self, CHARTS_GRANT, ConfigMaps, Files, Owner, Settled};
use mountwarden_sources::policy_files::{self, Invalid};

use crate::config_maps;
use crate::kubectl::Kubectl;

const MAX_MANIFEST_BYTES: usize = 64 << 20;

/// What the nodes and the API server go by.
pub struct Gates {
    pub policy: Policy,
    /// The policy on the nodes of a trial.
    pub trial: Option<Policy>,
    pub trial_nodes: Vec<String>,
    /// Whether the API server refuses what `policy` denies.
    pub admission: bool,
}

#[derive(clap::Args)]
pub struct Choice {
    /// A candidate. Either policy files, as for mountwarden check, or the ConfigMaps in a .yaml or
    /// .json file, such as the output of helm template. - is such a file on standard input
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
}

impl Choice {
    pub fn is_candidate(&self) -> bool {
        self.policy.is_some()
    }

    /// The gates to judge by, and with a candidate, those that it would replace.
    pub fn load(&self, kubectl: &Kubectl) -> Result<(Gates, Option<Gates>)> {
        let Some(path) = &self.policy else {
            return Ok((Gates::of(&of_chart(kubectl)?, &warn)?, None));
        };
        let is_manifest = path == Path::new("-")
            || path.extension().is_some_and(|own| {
                ["yaml", "yml", "json"].iter().any(|it| own.eq_ignore_ascii_case(it))
            });
        let changed = is_manifest.then(|| read(path, &kubectl.chart_namespace)).transpose()?;
        let mut maps = config_maps::of_cluster(kubectl)?;
        let in_force = Gates::of(&maps, &|_, _| Ok(())).inspect_err(|error| {
            output::note(format!("warning: each refusal counts as new: {error:#}"));
        });
        let in_force = in_force.ok();
        let Some(changed) = changed else {
            return Ok((Gates::of_files(path, in_force.as_ref())?, in_force));
        };
        maps.0.extend(changed.0.clone());
        let candidate = Gates::of(&maps, &|team, problems| match changed.0.contains_key(team) {
            true => Err(problems.into()),
            false => warn(team, problems),
        })?;
        if !maps.admission().is_empty() {
            mountwarden_cel::export(&candidate.policy, &kubectl.chart_namespace)?;
        }
        Ok((candidate, in_force))
    }
}

fn read(path: &Path, namespace: &str) -> Result<ConfigMaps> {
    let read = || {
        let bytes = match path == Path::new("-") {
            true => read_past(std::io::stdin(), 0, MAX_MANIFEST_BYTES),
            false => read_past(fs::File::open(path)?, 0, MAX_MANIFEST_BYTES),
        }?;
        ensure!(bytes.len() <= MAX_MANIFEST_BYTES, "it is over {} MiB", MAX_MANIFEST_BYTES >> 20);
        let maps = config_maps::in_text(&bytes, namespace)?;
        ensure!(!maps.0.is_empty(), "it has no ConfigMap with the label {}=true", chart::LABEL);
        Ok(maps)
    };
    read().with_context(|| format!("reading the candidate {}", quoted(path)))
}

fn of_chart(kubectl: &Kubectl) -> Result<ConfigMaps> {
    let maps = config_maps::of_cluster(kubectl)?;
    ensure!(
        maps.offer(false).is_some(),
        "the namespace {} has no ConfigMap {}: name the chart's with --chart-namespace",
        quoted(&kubectl.chart_namespace),
        chart::CONFIG_MAP
    );
    Ok(maps)
}

/// What to do about a team's ConfigMap that is wrong.
type OnWrong<'a> = &'a dyn Fn(&str, Invalid) -> Result<()>;

fn warn(team: &str, problems: Invalid) -> Result<()> {
    output::note(format!(
        "warning: the ConfigMap {} is left out, as on a new node: {problems}",
        quoted(team)
    ));
    Ok(())
}

/// The files that a new node would take.
fn valid_files(maps: &ConfigMaps, is_trial: bool, on_wrong: OnWrong) -> Result<Files> {
    let offer = maps.offer(is_trial).context("the chart is not installed")?;
    let is_valid = |files: &Files| chart::compile(files).map(drop);
    let Settled { files, held } = chart::settle(&Files::new(), &offer.files, is_valid);
    for (team, problems) in held {
        match team {
            Some(team) => on_wrong(&team, problems)?,
            None => return Err(problems).context("the chart's policy is invalid"),
        }
    }
    Ok(files)
}

impl Gates {
    fn of(maps: &ConfigMaps, on_wrong: OnWrong) -> Result<Self> {
        let compile = |is_trial, on_wrong| {
            anyhow::Ok(chart::compile(&valid_files(maps, is_trial, on_wrong)?)?)
        };
        let trial_nodes = Vec::from_iter(maps.trial_nodes().map(str::to_owned));
        Ok(Self {
            policy: compile(false, on_wrong)?,
            trial: (!trial_nodes.is_empty()).then(|| compile(true, &|_, _| Ok(()))).transpose()?,
            trial_nodes,
            admission: maps.admission() == "enforce",
        })
    }

    /// Files that are to be the whole policy. The chart would add its own grant to them.
    fn of_files(path: &Path, in_force: Option<&Self>) -> Result<Self> {
        let compiled = policy_files::compile_named(path).map_err(Invalid)?;
        compiled.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        let mut policy = compiled.policy;
        if policy.grants.iter().all(|it| it.value.name != CHARTS_GRANT) {
            let grants = in_force.iter().flat_map(|it| &it.policy.grants);
            policy.grants.extend(grants.filter(|it| it.value.name == CHARTS_GRANT).cloned());
        }
        let admission = in_force.is_some_and(|it| it.admission);
        Ok(Self { policy, trial: None, trial_nodes: Vec::new(), admission })
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        std::iter::once(&self.policy).chain(&self.trial)
    }
}

/// `kubectl mountwarden policy DIR`.
pub fn write(kubectl: &Kubectl, dir: &Path) -> Result<Outcome> {
    let (files, dir) = (valid_files(&of_chart(kubectl)?, false, &warn)?, dir.join("policy.d"));
    let write = || {
        fs::create_dir_all(&dir)?;
        // A grant that was revoked since the last run must not stay.
        for path in children(&dir).filter(|it| Owner::of(&it.to_string_lossy()) != Owner::Node) {
            fs::remove_file(path)?;
        }
        files.iter().try_for_each(|(name, text)| fs::write(dir.join(name), text))
    };
    write().with_context(|| format!("writing into {}", quoted(&dir)))?;
    files.keys().try_for_each(|name| output::line(format!("Wrote {}", quoted(dir.join(name)))))?;
    Ok(Outcome::Fine)
}

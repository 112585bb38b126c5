//! `mountwarden policy suggest`.

mod files;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_console::output::{self, Outcome};
use mountwarden_files::{read_past, read_regular};
use mountwarden_policy::language::{self, BUILTIN_NAME, writer};
use mountwarden_policy::manifest::follow_system_links;
use mountwarden_policy::{
    Allowance, Grant, Identity, MAX_FILE_BYTES, Match, NAMESPACE_PLACEHOLDER, Policy, Source,
    Sourced, Violation, printable,
};
use mountwarden_sources::policy_files::Invalid;
use serde_json::json;

use super::Choice;
use crate::inputs::Reading;
use crate::machine::{Machine, Need, Seen};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// Cover the journal's audit entries, not the node's containers
    #[arg(long, group = "history")]
    journal: bool,
    /// Cover both the node's containers and the journal's audit entries
    #[arg(long, group = "history")]
    all: bool,
    /// Skip the entries before this time, in any form that journalctl takes
    #[arg(long, value_name = "TIME", requires = "history", allow_hyphen_values = true)]
    since: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    reading: Reading,
    /// Cover these, not the node's containers: whatever check takes
    #[arg(value_name = "INPUT", conflicts_with = "history")]
    inputs: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print this file's grants too, and add to them: an earlier run's, or another node's. - is standard input
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
    /// Print a line of JSON for each grant
    #[arg(long)]
    json: bool,
}

/// The needs that have been found so far.
#[derive(Default)]
pub struct Wanted {
    /// The grants of `--merge`.
    earlier: Vec<Grant>,
    by_match: BTreeMap<Match, Allowance>,
    remarks: BTreeSet<String>,
}

const NOT_COVERED: &str = "not covered";
const NOT_LITERAL: &str = "a name or a path of its own would not be read literally in a policy";

struct Suggestion {
    grants: Vec<Grant>,
    /// Those whom no grant can cover, or who could not be seen, and why.
    remarks: BTreeSet<String>,
}

impl Args {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        let mut policy = self.policy.load_as_it_stands(machine)?;
        let mut wanted = self.output.begin(&mut policy)?;
        let unseen = match self.inputs.is_empty() {
            true => self.add_node(machine, &mut wanted, &policy)?,
            false => {
                let is_stdin = |path: &PathBuf| path == Path::new("-");
                ensure!(
                    !(self.output.merge.iter().any(is_stdin) && self.inputs.iter().any(is_stdin)),
                    "standard input can be either --merge's or an input; name a file for the other"
                );
                let settings = self.policy.settings(machine)?;
                files::add(machine, &mut wanted, &self.reading, &self.inputs, &policy, &settings)?
            }
        };
        self.output.print(wanted, &policy, &unseen)
    }

    /// Returns what could not be seen.
    fn add_node(
        &self,
        machine: &dyn Machine,
        wanted: &mut Wanted,
        policy: &Policy,
    ) -> Result<Vec<String>> {
        let Seen { containers, unseen } = match self.journal {
            true => Seen::default(),
            false => machine.containers(policy, &self.policy.settings(machine)?)?,
        };
        let mut needs = Vec::new();
        for (identity, violations) in &containers {
            needs.extend(violations.iter().map(|it| (identity.clone(), it.needs.clone())));
        }
        if self.journal || self.all {
            let logged = machine.audited(self.since.as_deref())?.into_iter();
            needs
                .extend(logged.filter_map(|need| still_needed(machine, need, policy, &containers)));
        }
        let node_names = machine.names();
        needs.into_iter().for_each(|need| wanted.add_container(need, &node_names));
        Ok(unseen)
    }
}

impl Output {
    /// Adds the grants of `--merge` to the policy.
    pub fn begin(&self, policy: &mut Policy) -> Result<Wanted> {
        let earlier = self.merge.as_deref().map(grants_in).transpose()?.unwrap_or_default();
        // The output is to replace that file, of which the policy may hold an older copy.
        policy.grants.retain(|old| earlier.iter().all(|new| new.value.name != old.value.name));
        policy.grants.extend(earlier.iter().cloned());
        Ok(Wanted {
            earlier: earlier.into_iter().map(|it| it.value).collect(),
            ..Wanted::default()
        })
    }

    pub fn print(&self, wanted: Wanted, policy: &Policy, unseen: &[String]) -> Result<Outcome> {
        let mut suggestion = Suggestion::covering(wanted, policy);
        suggestion.remarks.extend(unseen.iter().map(|remark| printable(remark)));
        if !self.json {
            unseen.iter().for_each(output::note);
            output::line(suggestion.to_toml().trim_end())?;
            return Ok(Outcome::Fine);
        }
        suggestion.remarks.iter().for_each(output::note);
        for grant in &suggestion.grants {
            output::json_line(
                &json!({"name": grant.name, "match": grant.matches, "allows": grant.allows}),
            )?;
        }
        Ok(Outcome::Fine)
    }
}

/// Refuses a file with more than grants, since the rest would be missing from the output.
fn grants_in(path: &Path) -> Result<Vec<Sourced<Grant>>> {
    let name = path.display().to_string();
    let bytes = match name.as_str() {
        "-" => read_past(std::io::stdin(), 0, MAX_FILE_BYTES),
        _ => read_regular(path, MAX_FILE_BYTES),
    };
    let source = Source { bytes: bytes.with_context(|| format!("reading {name}"))?, name };
    let mut grants =
        language::compile(std::slice::from_ref(&source)).map_err(Invalid)?.policy.grants;
    let document: toml_edit::DocumentMut = String::from_utf8_lossy(&source.bytes).parse()?;
    for (key, _) in document.iter() {
        ensure!(
            ["grant", "version"].contains(&key),
            "{} has {key}, and --merge takes only grants; move that to another file",
            source.name
        );
    }
    grants.retain(|grant| grant.origin.file != BUILTIN_NAME);
    grants.sort_by_key(|grant| grant.origin.line);
    Ok(grants)
}

/// What is left of a journal entry's need. It says what the policy lacked then, and has no uid.
fn still_needed(
    machine: &dyn Machine,
    (mut identity, allows): Need,
    policy: &Policy,
    node: &[(Identity, Vec<Violation>)],
) -> Option<Need> {
    if let Identity::Pod(pod) = &mut identity {
        let mut known = node.iter().filter_map(|(identity, _)| identity.pod());
        let same = known.find(|it| (&it.namespace, &it.name) == (&pod.namespace, &pod.name));
        pod.uid = same.and_then(|same| same.uid.clone());
    }
    let host = machine.facts();
    let granted = policy.allowance_on(&*host, &identity);
    let rest = allows.without(&granted, identity.namespace(), &|it| host.follow_system_links(it));
    (rest != Allowance::default() || rest == allows).then_some((identity, rest))
}

impl Wanted {
    fn add_container(&mut self, (identity, allows): Need, node_names: &[String]) {
        let mut matches = match narrowest(&identity, &allows) {
            Ok(matches) => matches,
            Err(why) => return self.leave_out(&identity, why),
        };
        if let Some(pod) = identity.pod() {
            let pattern = workload::pattern(pod, node_names);
            if workload::is_static(pod) == Some(true) && pattern == pod.name {
                let name = format!("{}/{}", pod.namespace, pod.name.as_deref().unwrap_or("?"));
                self.remarks.insert(printable(&format!(
                    "{name} is a static pod: to fit every node, put * for the node's name"
                )));
            }
            matches.pod = pattern.into_iter().collect();
        }
        self.by_match.entry(matches).or_default().absorb(&allows);
    }

    fn leave_out(&mut self, who: impl Display, why: &str) {
        self.remarks.insert(printable(&format!("{NOT_COVERED}: {who}: {why}")));
    }
}

impl Suggestion {
    /// One grant for each container of each workload. A need joins the earlier grant that has
    /// its match, or else gets a name that `policy` does not have.
    fn covering(wanted: Wanted, policy: &Policy) -> Self {
        let Wanted { earlier: mut grants, by_match, remarks } = wanted;
        let mut taken: BTreeSet<_> =
            policy.grants.iter().map(|grant| grant.value.name.clone()).collect();
        let lasting = grants.iter().enumerate().filter(|(_, grant)| grant.expires.is_none()).rev();
        let lasting = BTreeMap::from_iter(lasting.map(|(place, it)| (it.matches.clone(), place)));
        for (matches, allows) in &by_match {
            // A sandbox's grant names no container, and so serves the whole pod.
            let whole_pod = Match { container: BTreeSet::new(), ..matches.clone() };
            let given = by_match.get(&whole_pod).filter(|_| whole_pod != *matches);
            let allows =
                allows.without(&given.cloned().unwrap_or_default(), None, &follow_system_links);
            if let Some(&place) = lasting.get(matches) {
                let earlier = &mut grants[place].allows;
                earlier.absorb(&allows);
                // Of one path, the widest access sorts last.
                let paths = std::mem::take(&mut earlier.host_paths).into_iter();
                let widest = BTreeMap::from_iter(paths.map(|open| (open.path.clone(), open)));
                earlier.host_paths.extend(widest.into_values());
            } else if allows != Allowance::default() {
                let name = free_name(matches, &mut taken);
                grants.push(Grant { name, matches: matches.clone(), expires: None, allows });
            }
        }
        Self { grants, remarks }
    }

    fn to_toml(&self) -> String {
        let heading = match self.grants.is_empty() {
            true if self.remarks.iter().any(|it| it.starts_with(NOT_COVERED)) => {
                "# No grant can be suggested.\n"
            }
            true => "# No grant is needed.\n",
            false => {
                "# Read each grant before you keep it: it allows whatever the containers asked for.\n"
            }
        };
        let remarks = self.remarks.iter().map(|remark| format!("# {remark}\n"));
        let grants = self.grants.iter().map(|grant| format!("\n{}", writer::grant(grant)));
        std::iter::once(heading.to_owned()).chain(remarks).chain(grants).collect()
    }
}

fn narrowest(identity: &Identity, allows: &Allowance) -> Result<Match, &'static str> {
    let matches = match identity {
        Identity::Disputed => return Err("remove the annotations that it forges"),
        Identity::Standalone => Match { standalone: true, ..Match::default() },
        Identity::Pod(pod) => Match {
            namespace: [pod.namespace.clone()].into(),
            pod: pod.name.iter().cloned().collect(),
            container: pod.container.iter().cloned().collect(),
            ..Match::default()
        },
    };
    if *allows == Allowance::default() {
        return Err("no grant allows what it asks; mountwarden scan --json says what that is");
    }
    let grant = Grant { name: "suggested".into(), matches, expires: None, allows: allows.clone() };
    // A tenant's `*` or placeholder would widen the grant.
    let text = writer::grant(&grant);
    let is_literal = !text.contains('*') && !text.contains(NAMESPACE_PLACEHOLDER);
    if is_literal && reads_back(&grant) { Ok(grant.matches) } else { Err(NOT_LITERAL) }
}

fn reads_back(grant: &Grant) -> bool {
    let source = Source { name: String::new(), bytes: writer::grant(grant).into() };
    let compiled = language::compile(&[source]);
    compiled.is_ok_and(|read| read.policy.grants.iter().any(|back| back.value == *grant))
}

fn free_name(matches: &Match, taken: &mut BTreeSet<String>) -> String {
    let parts = [&matches.namespace, &matches.pod, &matches.container].into_iter().flatten();
    let parts: Vec<_> = parts.map(|part| part.trim_end_matches(['-', '*'])).collect();
    let base = if matches.standalone { "standalone".into() } else { parts.join("/") };
    let mut names =
        (1..).map(|attempt| if attempt == 1 { base.clone() } else { format!("{base}-{attempt}") });
    names.find(|name| taken.insert(name.clone())).unwrap_or(base)
}

#[cfg(test)]
mod tests {
    use mountwarden_policy::{HostPath, Pod};

    use super::*;

    fn needing_path(pod: &str, path: &str) -> Need {
        let pod = Pod {
            namespace: "a".into(),
            name: Some(pod.into()),
            container: Some("c".into()),
            ..Pod::default()
        };
        let host_paths =
            [HostPath { path: path.into(), write: false, make_writable: false }].into();
        (Identity::Pod(pod), Allowance { host_paths, ..Allowance::default() })
    }

    #[test]
    fn a_tenants_text_neither_widens_a_grant_nor_adds_one() {
        let injection = "/x\"]\nprivileged = true\n#\x1b[2J";
        let needs =
            [needing_path("p", "/*"), needing_path("*", "/data"), needing_path("q", injection)];
        let mut wanted = Wanted::default();
        needs.into_iter().for_each(|need| wanted.add_container(need, &[]));
        let suggestion = Suggestion::covering(wanted, &Policy::builtin());
        assert_eq!(suggestion.remarks.len(), 2);

        let text = suggestion.to_toml();
        assert!(text.chars().all(|c| c == '\n' || !c.is_control()), "{text}");
        let read =
            language::compile(&[Source { name: "s".into(), bytes: text.into() }]).unwrap().policy;
        let own: Vec<_> = read.grants.iter().filter(|grant| grant.origin.file == "s").collect();
        assert_eq!(own.len(), 1);
        assert_eq!(own[0].value.allows, needing_path("q", injection).1);
    }
}

//! Runs the manual's helm and kubectl commands from its own text, in a directory such as an admin's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::api::KUBECONFIG;
use crate::node::{built_programs, checkout, tool};
use crate::shell::{Finished, read, run_within, sh, write};

pub const DESK: &str = "/srv/desk";

pub struct Manual {
    /// What comes before each command.
    prelude: String,
    /// `values.yaml`, by its top keys.
    values: RefCell<BTreeMap<String, String>>,
    ran: RefCell<BTreeSet<String>>,
}

/// A page's fenced blocks, each with its language. The text between them has the language `text`.
fn blocks(page: &Path) -> Vec<(String, String)> {
    let text = read(page);
    let block = |(index, part): (usize, &str)| {
        let (language, body) =
            if index % 2 == 0 { ("text", part) } else { part.split_once('\n').unwrap() };
        (language.into(), body.trim().into())
    };
    text.split("```").enumerate().map(block).collect()
}

/// The blocks that call helm or kubectl, and the spans of text that do so for some namespace.
fn commands(page: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for (language, body) in blocks(page) {
        match &*language {
            "sh" => all.push(body),
            "console" => {
                all.extend(body.lines().filter_map(|it| it.strip_prefix("$ ")).map(Into::into))
            }
            "text" => {
                let spans = body.split('`').skip(1).step_by(2).map(|it| it.replace('\n', " "));
                all.extend(spans.filter(|it| it.contains(" -n ") || it.contains(" -A")));
            }
            _ => {}
        }
    }
    all.retain(|it| it.split_whitespace().any(|word| word == "helm" || word == "kubectl"));
    all
}

fn page(name: &str) -> std::path::PathBuf {
    checkout().join(format!("docs/{name}.md"))
}

pub fn needs_kubelet(command: &str) -> bool {
    [" logs ", " exec ", " debug "].iter().any(|verb| command.contains(verb))
}

impl Manual {
    /// Clears the desk. `helm` is the name of a tool.
    pub fn open(helm: &str) -> Option<Self> {
        let (helm, kubectl) = (tool(helm)?, tool("kubectl")?);
        let dirs = [helm.parent()?, kubectl.parent()?, &built_programs()]
            .map(|it| it.display().to_string());
        sh(&format!("rm -rf {DESK}; mkdir {DESK}; ln -s '{}/config' {DESK}", checkout().display()));
        let prelude = format!(
            "cd {DESK}; export HOME=/run/node/home KUBECONFIG={KUBECONFIG} PATH='{}':$PATH
             kustomize() {{ kubectl kustomize \"$2\"; }}",
            dirs.join(":")
        );
        Some(Self { prelude, values: RefCell::default(), ran: RefCell::default() })
    }

    /// Runs a script of the test's own at the desk.
    pub fn try_sh(&self, script: &str) -> Finished {
        let script = format!("{}\n{script}", self.prelude);
        run_within(super::TIMEOUT * 3, ["bash", "-euo", "pipefail", "-c", &script])
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).outcome().unwrap_or_else(|output| panic!("`{script}` failed: {output}"))
    }

    /// Runs the page's first command that has `part`, with each placeholder filled in.
    #[track_caller]
    pub fn try_run(&self, name: &str, part: &str, fillings: &[(&str, &str)]) -> Finished {
        let command = commands(&page(name)).into_iter().find(|it| it.contains(part));
        let command = command.unwrap_or_else(|| panic!("{name}.md has no command with {part:?}"));
        self.ran.borrow_mut().insert(command.clone());
        self.try_sh(&fillings.iter().fold(command, |text, (from, to)| text.replace(from, to)))
    }

    #[track_caller]
    pub fn run_with(&self, name: &str, part: &str, fillings: &[(&str, &str)]) -> String {
        let outcome = self.try_run(name, part, fillings).outcome();
        outcome.unwrap_or_else(|output| panic!("{name}.md's `{part}` failed: {output}"))
    }

    #[track_caller]
    pub fn run(&self, name: &str, part: &str) -> String {
        self.run_with(name, part, &[])
    }

    /// The way to make any change.
    #[track_caller]
    pub fn try_change(&self) -> Finished {
        self.try_run("fleet", "check --policy - &&", &[])
    }

    #[track_caller]
    pub fn change(&self) -> String {
        self.try_change().outcome().unwrap_or_else(|output| panic!("the change failed: {output}"))
    }

    /// Adds the page's YAML that begins with `start` to `values.yaml`.
    #[track_caller]
    pub fn add_values(&self, name: &str, start: &str, fillings: &[(&str, &str)]) {
        let mut blocks = blocks(&page(name)).into_iter();
        let (_, yaml) = blocks.find(|it| it.0 == "yaml" && it.1.starts_with(start)).unwrap();
        self.set(&fillings.iter().fold(yaml, |text, (from, to)| text.replace(from, to)));
    }

    /// Replaces these top keys of `values.yaml`. One with nothing after its colon is deleted.
    pub fn set(&self, yaml: &str) {
        let (mut values, mut key) = (self.values.borrow_mut(), "");
        for line in yaml.lines() {
            if !line.starts_with(' ') {
                key = line.split(':').next().unwrap();
                values.remove(key);
            }
            *values.entry(key.into()).or_default() += &format!("{line}\n");
        }
        values.retain(|key, text| *text != format!("{key}:\n"));
        write(format!("{DESK}/values.yaml"), String::from_iter(values.values().cloned()));
    }

    /// Fails unless each of the manual's commands that is `meant` has been run.
    #[track_caller]
    pub fn assert_all_ran(&self, meant: impl Fn(&str) -> bool) {
        let pages =
            std::fs::read_dir(checkout().join("docs")).unwrap().map(|it| it.unwrap().path());
        let all = pages.chain([checkout().join("README.md")]).flat_map(|page| commands(&page));
        let left = Vec::from_iter(all.filter(|it| meant(it) && !self.ran.borrow().contains(it)));
        assert!(left.is_empty(), "no test runs these commands of the manual: {left:#?}");
    }
}

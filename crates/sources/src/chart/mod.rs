//! The policy as a cluster has it: the Helm chart's ConfigMap, and those of the teams.

mod settle;

use std::collections::BTreeMap;

pub use mountwarden_policy::language::owner::{CHARTS_GRANT, MAIN_FILE, Owner, file_of_config_map};
use mountwarden_policy::{Policy, Problem, Source, fits, language};
use serde::{Deserialize, Serialize};
pub use settle::{Held, Settled, reasons, settle};

use crate::policy_files::{self, Invalid};

pub const CONFIG_MAP: &str = "mountwarden-policy";
/// The label of each ConfigMap that counts. Its value is `true`.
pub const LABEL: &str = "mountwarden/policy";
const MAX_NAME_BYTES: usize = 255;

/// Texts by name: a ConfigMap's keys, or the files in `policy.d`.
pub type Files = BTreeMap<String, String>;

/// The labelled ConfigMaps of the chart's namespace, by name.
#[derive(Clone, Default)]
pub struct ConfigMaps(pub BTreeMap<String, Files>);

/// The policy that the cluster has for a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub files: Files,
    pub force: bool,
    /// The teams' ConfigMaps could not be read, so their files stay as the node has them.
    pub lacks_teams: bool,
    #[serde(default)]
    pub is_trial: bool,
}

impl ConfigMaps {
    fn value(&self, key: &str) -> &str {
        self.0.get(CONFIG_MAP).and_then(|data| data.get(key)).map_or("", String::as_str)
    }

    /// The patterns of the chart's `trial.nodes`.
    pub fn trial_nodes(&self) -> impl Iterator<Item = &str> {
        self.value("trial-nodes").split_whitespace()
    }

    pub fn is_on_trial(&self, node: &str) -> bool {
        self.trial_nodes().any(|pattern| fits(pattern, node))
    }

    /// The chart's `admission.mode`. It is empty while admission is off.
    pub fn admission(&self) -> &str {
        self.value("admission")
    }

    /// The offer, in which on a node of the trial each `NAME.trial` stands in for the file `NAME`.
    /// `None` without the chart's ConfigMap: `helm uninstall` must not take a policy away.
    pub fn offer(&self, is_trial: bool) -> Option<Offer> {
        let own = self.0.get(CONFIG_MAP).filter(|data| data.contains_key(MAIN_FILE))?;
        let of_trial = own.iter().filter_map(|(key, it)| Some((key.strip_suffix(".trial")?, it)));
        let own = own.iter().map(|(key, it)| (&**key, it)).chain(of_trial.filter(|_| is_trial));
        let own = own.filter(|(name, _)| name.ends_with(".toml"));
        let mut files = Files::from_iter(own.map(|(name, text)| (name.into(), text.clone())));
        for (name, data) in self.0.iter().filter(|(name, _)| *name != CONFIG_MAP) {
            files.extend(data.iter().map(|(key, it)| (file_of_config_map(name, key), it.clone())));
        }
        files.retain(|_, text| !text.trim().is_empty());
        Some(Offer { files, force: self.value("force") == "true", lacks_teams: false, is_trial })
    }
}

/// The text of a value under `binaryData`, where `kubectl create configmap` puts a file that is not
/// UTF-8. Its stray bytes become NUL, which TOML allows nowhere, so that it stays invalid.
pub fn text_of_binary(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|it| it.valid().to_owned() + &"\0".repeat(it.invalid().len())).collect()
}

/// The chart's files as they would be in `dir`, after the `sources` that a node has itself.
pub fn sources(mut sources: Vec<Source>, dir: &str, files: &Files) -> Result<Vec<Source>, Problem> {
    for (name, text) in files {
        if Owner::of(name) == Owner::Node || name.contains('/') || name.len() > MAX_NAME_BYTES {
            return Err(Problem::in_file(name, "no file of the chart's can have this name"));
        }
        let name = std::path::Path::new(dir).join(name).to_string_lossy().into_owned();
        sources.push(Source { name, bytes: text.clone().into() });
    }
    policy_files::check_size(&sources).map(|()| sources)
}

/// The policy on a node that has no files of its own.
pub fn compile(files: &Files) -> Result<Policy, Invalid> {
    let sources = sources(Vec::new(), "", files).map_err(|problem| Invalid(vec![problem]))?;
    Ok(language::compile(&sources).map_err(Invalid)?.policy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_file_is_a_valid_policy_only_if_it_is_utf_8() {
        let problem = |bytes: &[u8]| {
            let files = [("chart-a.toml".into(), text_of_binary(bytes))].into();
            compile(&files).err().map(|problems| problems.to_string())
        };
        assert_eq!(problem("version = 1\n# café \u{fffd}\n".as_bytes()), None);
        let latin = problem(b"version = 1\n# caf\xe9\n").unwrap();
        assert!(latin.contains("a.toml:2") && latin.contains("save it as UTF-8"), "{latin}");
    }
}

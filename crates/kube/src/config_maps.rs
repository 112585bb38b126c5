//! The policy as the cluster has it: the chart's ConfigMap, and those of the teams.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use mountwarden_node::cluster::chart::{self, MAIN_FILE, Offer};
use mountwarden_policy::fits;

use crate::api::Watch;

const CHARTS: &str = "mountwarden-policy";
const LABEL: &str = "mountwarden/policy=true";
/// Short enough for a change to arrive within 10 seconds of the API server's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// A ConfigMap's files, by their keys.
pub type Data = BTreeMap<String, String>;

pub struct ConfigMaps {
    pub watch: Watch<ConfigMap>,
    /// By name. Only ever a whole list.
    known: BTreeMap<String, Data>,
    being_listed: BTreeMap<String, Data>,
}

impl ConfigMaps {
    pub fn watch(client: &Client) -> Self {
        let (api, config) = (Api::default_namespaced(client.clone()), watcher::Config::default());
        let watch = Watch::new(api, config.labels(LABEL), LONGEST_PAUSE);
        Self { watch, known: BTreeMap::new(), being_listed: BTreeMap::new() }
    }

    /// Waits for a change. Nothing is lost if it is cancelled.
    pub async fn changed(&mut self) {
        loop {
            match self.watch.next().await {
                Event::Init => self.being_listed.clear(),
                Event::InitApply(map) => self.being_listed.extend([entry(map)]),
                Event::InitDone => return self.known = std::mem::take(&mut self.being_listed),
                Event::Apply(map) => return self.known.extend([entry(map)]),
                Event::Delete(map) => return drop(self.known.remove(&entry(map).0)),
            }
        }
    }

    /// The offer. `None` without the chart's ConfigMap: `helm uninstall` must not take a policy
    /// away.
    pub fn offer(&self, node: Option<&str>, with_teams: bool) -> Option<Offer> {
        let mut offer = charts_offer(self.known.get(CHARTS)?, node)?;
        for (name, data) in self.known.iter().filter(|(name, _)| with_teams && *name != CHARTS) {
            let file = |key: &String| chart::file_of_config_map(name, key);
            offer.files.extend(data.iter().map(|(key, text)| (file(key), text.clone())));
        }
        Some(offer)
    }
}

/// A ConfigMap's name and files. `kubectl create configmap` puts a file that is not UTF-8 under
/// `binaryData`. Its stray bytes become NUL, which TOML allows nowhere, so that it is as invalid
/// here as on a node's disk.
fn entry(map: ConfigMap) -> (String, Data) {
    let binary = map.binary_data.into_iter().flatten();
    let binary = binary.map(|(key, bytes)| {
        let pieces = bytes.0.utf8_chunks();
        (key, pieces.map(|it| it.valid().to_owned() + &"\0".repeat(it.invalid().len())).collect())
    });
    (map.metadata.name.unwrap_or_default(), map.data.into_iter().flatten().chain(binary).collect())
}

/// On a node of the trial, each `NAME.trial` stands in for the file `NAME`.
pub fn charts_offer(data: &Data, node: Option<&str>) -> Option<Offer> {
    let mut patterns = data.get("trial-nodes").into_iter().flat_map(|all| all.split_whitespace());
    let is_in_trial = node.is_some_and(|node| patterns.any(|pattern| fits(pattern, node)));
    let of_trial = data.iter().filter_map(|(key, text)| Some((key.strip_suffix(".trial")?, text)));
    let all = data.iter().map(|(key, text)| (&**key, text)).chain(of_trial.filter(|_| is_in_trial));
    let files = all.filter(|(name, _)| name.ends_with(".toml"));
    let files = Data::from_iter(files.map(|(name, text)| (name.into(), text.clone())));
    let force = data.get("force").is_some_and(|force| force == "true");
    files.contains_key(MAIN_FILE).then_some(Offer { files, force, lacks_teams: false })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use mountwarden_policy::Source;
    use mountwarden_policy::language::compile;

    use super::*;

    #[test]
    fn a_binary_file_is_a_valid_policy_only_if_it_is_utf_8() {
        let problem = |bytes: &[u8]| {
            let binary_data = Some([("a.toml".into(), ByteString(bytes.into()))].into());
            let (_, files) = entry(ConfigMap { binary_data, ..ConfigMap::default() });
            let source = Source { name: "a.toml".into(), bytes: files["a.toml"].clone().into() };
            compile(&[source]).err().map(|problems| problems[0].to_string())
        };
        assert_eq!(problem("version = 1\n# café \u{fffd}\n".as_bytes()), None);
        let latin = problem(b"version = 1\n# caf\xe9\n").unwrap();
        assert!(latin.contains("a.toml:2") && latin.contains("save it as UTF-8"), "{latin}");
    }
}

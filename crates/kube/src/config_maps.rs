//! Watches the chart's ConfigMap, and those of the teams.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use mountwarden_node::cluster::chart::{self, Files, LABEL, text_of_binary};

use crate::api::Watch;

/// Short enough for a change to arrive within 10 seconds of the API server's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct ConfigMaps {
    pub watch: Watch<ConfigMap>,
    /// Only ever a whole list.
    pub known: Listing,
    being_listed: Listing,
}

#[derive(Default)]
pub struct Listing {
    pub maps: chart::ConfigMaps,
    /// By name. `kubectl describe` finds an object's Events by it.
    pub uids: BTreeMap<String, String>,
}

impl ConfigMaps {
    pub fn watch(client: &Client) -> Self {
        let (api, config) = (Api::default_namespaced(client.clone()), watcher::Config::default());
        let watch = Watch::new(api, config.labels(&format!("{LABEL}=true")), LONGEST_PAUSE);
        Self { watch, known: Listing::default(), being_listed: Listing::default() }
    }

    /// Waits for a change. Nothing is lost if it is cancelled.
    pub async fn changed(&mut self) {
        loop {
            match self.watch.next().await {
                Event::Init => self.being_listed = Listing::default(),
                Event::InitApply(map) => self.being_listed.add(map),
                Event::InitDone => return self.known = std::mem::take(&mut self.being_listed),
                Event::Apply(map) => return self.known.add(map),
                Event::Delete(map) => {
                    let name = map.metadata.name.unwrap_or_default();
                    self.known.uids.remove(&name);
                    return drop(self.known.maps.0.remove(&name));
                }
            }
        }
    }
}

impl Listing {
    fn add(&mut self, map: ConfigMap) {
        let name = map.metadata.name.unwrap_or_default();
        let binary = map.binary_data.into_iter().flatten();
        let binary = binary.map(|(key, bytes)| (key, text_of_binary(&bytes.0)));
        self.uids.insert(name.clone(), map.metadata.uid.unwrap_or_default());
        self.maps.0.insert(name, Files::from_iter(map.data.into_iter().flatten().chain(binary)));
    }
}

//! What holds on any node. The machine that runs `check` has no say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mountwarden_policy::Host;
use mountwarden_policy::evidence::{Declared, Record};
use mountwarden_policy::host::{DeviceNumber, Stage};
use mountwarden_policy::identity::Pod;
use mountwarden_policy::labels::Labels;
use mountwarden_policy::manifest::follow_system_links;
use mountwarden_policy::model::HostNamespace;
use mountwarden_policy::pattern::clean;
use mountwarden_policy::text::quoted;

pub struct AnyNode<'a> {
    pub now: i64,
    /// The Namespaces in the input.
    pub namespaces: &'a BTreeMap<String, Labels>,
}

impl Host for AnyNode<'_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn stage(&self) -> Stage {
        Stage::Offline
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        follow_system_links(path)
    }

    fn follow_system_links(&self, path: &Path) -> PathBuf {
        follow_system_links(path)
    }

    fn read_link(&self, _: &Path) -> Result<PathBuf, String> {
        Err("a manifest has no bundle".into())
    }

    fn mounted_from(&self, _: &Path, _: &[PathBuf]) -> Option<Vec<PathBuf>> {
        None
    }

    fn stacked_at(&self, _: &Path) -> usize {
        0
    }

    fn is_host_namespace(&self, _: HostNamespace, _: &Path) -> Option<bool> {
        None
    }

    fn device_paths(&self, _: DeviceNumber, _: Option<&Path>) -> Vec<PathBuf> {
        Vec::new()
    }

    fn is_device(&self, _: &Path, _: DeviceNumber) -> bool {
        false
    }

    fn is_block_volume(&self, _: &Path, _: DeviceNumber) -> bool {
        false
    }

    fn declared(&self, _: Record, _: Option<&Pod>) -> Declared {
        Declared::default()
    }

    fn namespace_labels(&self, namespace: &str) -> Result<Labels, String> {
        let lack = || format!("the input lacks the Namespace {}", quoted(namespace));
        self.namespaces.get(namespace).cloned().ok_or_else(lack)
    }

    /// A manifest shows a claim as one, and never as a host path.
    fn claimed_paths(&self, _: &Pod) -> Option<Result<Vec<PathBuf>, String>> {
        Some(Ok(Vec::new()))
    }

    fn resolve_in_image(&self, _: &Path, path: &Path) -> Option<PathBuf> {
        Some(follow_system_links(&clean(path)))
    }

    fn has_container(&self, _: &Path, _: &str) -> bool {
        false
    }

    fn unfit_log(&self, _: &Path) -> Option<String> {
        None
    }
}

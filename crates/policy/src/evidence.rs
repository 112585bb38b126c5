//! Whether a record that no tenant can write says who added a mount or a device.
//!
//! The rules ask only about what they would otherwise refuse, and each record is read at most once.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use crate::spec::{DeviceNumber, DeviceRule, Mount, Spec};
use crate::{
    Bind, Class, Declared, DeclaredDevice, Host, Injector, NodeFacts, Pod, Settings, ShimNote,
    Stage, clean, listed, printable, shortened,
};

const MAX_UNREAD_CHARS: usize = 500;
const INJECTORS: [Injector; 3] = [Injector::DevicePlugins, Injector::Cdi, Injector::BaseSpecs];

/// A node's records of one container.
pub struct Evidence<'a> {
    pub node: &'a dyn NodeFacts,
    pub spec: &'a Spec,
    pub pod: Option<&'a Pod>,
    pub settings: &'a Settings,
    pub unread_of_engine: Vec<String>,
    pub cache: Cache,
}

/// The records that have been read so far.
#[derive(Default)]
pub struct Cache {
    declared: [OnceCell<Declared>; INJECTORS.len()],
    note: OnceCell<Result<Option<ShimNote>, String>>,
    claimed: OnceCell<Option<Result<Vec<PathBuf>, String>>>,
}

impl Evidence<'_> {
    fn declared(&self) -> impl Iterator<Item = &Declared> {
        let read = |by| self.node.declared(by, self.pod, self.settings);
        let cells = INJECTORS.into_iter().zip(&self.cache.declared);
        cells.map(move |(by, cell)| cell.get_or_init(|| read(by)))
    }

    fn note(&self) -> Option<&ShimNote> {
        // The shim judges all of a spec, whatever an earlier start has left in it.
        if self.node.stage() == Stage::Starting {
            return None;
        }
        self.cache.note.get_or_init(|| ShimNote::left_in(self.spec)).as_ref().ok()?.as_ref()
    }

    fn claimed(&self) -> &Option<Result<Vec<PathBuf>, String>> {
        self.cache.claimed.get_or_init(|| self.node.claimed_paths(self.pod?))
    }

    pub fn vouches_for_bind(&self, bind: &Bind) -> bool {
        self.note().is_some_and(|note| note.lacks_mount(&bind.destination))
            || bind.class == Class::HostPath
                && self.declared().any(|it| it.has_bind(self.node, bind))
            || self.is_claimed(bind)
    }

    /// Whether a persistent volume of type hostPath could be told from any other host path here.
    pub fn knows_claims(&self) -> bool {
        self.claimed().is_some()
    }

    /// Whether the pod has claimed it. As in a grant, only the system's links are followed.
    pub fn is_claimed(&self, bind: &Bind) -> bool {
        let Some(Ok(volumes)) = self.claimed() else { return false };
        volumes.iter().filter(|volume| volume.is_absolute()).any(|volume| {
            let volume = clean(self.node.follow_system_links(volume));
            bind.host_names().iter().any(|path| path.starts_with(&volume))
        })
    }

    pub fn vouches_for_file_system(&self, mount: &Mount) -> bool {
        let destination = clean(&mount.destination);
        let is_same = |declared: &Mount| {
            (&declared.kind, &declared.source, &declared.options)
                == (&mount.kind, &mount.source, &mount.options)
                && clean(&declared.destination) == destination
        };
        self.note().is_some_and(|note| note.lacks_mount(&destination))
            || self.declared().any(|declared| declared.mounts.iter().any(is_same))
    }

    /// Whether it is on record for this device, which the node calls by `paths`.
    pub fn vouches_for_device(&self, number: DeviceNumber, paths: &[PathBuf]) -> bool {
        let own_rules = self.spec.linux.resources.devices.iter().filter(|rule| {
            rule.allow && (rule.major, rule.minor) == (Some(number.major), Some(number.minor))
        });
        // To make a node for a device is no access to it.
        let access = own_rules.flat_map(|rule| rule.access.chars()).filter(|&letter| letter != 'm');
        let is_same = |DeclaredDevice { host_path, access: most }: &DeclaredDevice| {
            (most.is_empty() || access.clone().all(|letter| most.contains(letter)))
                && (paths.contains(host_path) || self.node.device_at(host_path) == Some(number))
        };
        self.note().is_some_and(|note| note.lacks_device(number))
            || self.declared().any(|declared| declared.devices.iter().any(is_same))
    }

    pub fn vouches_for_interface(&self, name: &String) -> bool {
        self.note().is_some_and(|note| note.lacks_interface(name))
            || self.declared().any(|declared| declared.interfaces.contains(name))
    }

    /// Whether the runtime has added this rule, which allows more than one device.
    pub fn vouches_for_range(&self, rule: &DeviceRule) -> bool {
        self.note().is_some_and(|note| note.lacks_rule(rule))
    }

    /// The end of a refusal, which names what was called for and could not be read, if anything.
    pub fn unread(&self) -> String {
        let Cache { declared, note, claimed } = &self.cache;
        let of_node = declared.iter().filter_map(OnceCell::get).flat_map(|read| &read.unread);
        let of_shim = note.get().and_then(|read| read.as_ref().err());
        let of_cluster = claimed.get().and_then(|read| read.as_ref()?.as_ref().err());
        let all = self.unread_of_engine.iter().chain(of_shim).chain(of_node).chain(of_cluster);
        let all = printable(&shortened(&listed(all), MAX_UNREAD_CHARS));
        if all.is_empty() { all } else { format!(" (evidence that could not be read: {all})") }
    }
}

impl Declared {
    /// Whether it has one with the same source and destination, and no more access.
    fn has_bind(&self, host: &dyn Host, bind: &Bind) -> bool {
        self.binds().any(|mount| {
            clean(&mount.destination) == bind.destination
                && (bind.read_only || !mount.is_read_only())
                && bind.propagation <= mount.propagation()
                && self.leads_to(host, &clean(&mount.source), bind)
        })
    }

    /// Whether `declared` is the bind's source. Its links are followed, as engines follow them,
    /// unless the container could have made them through another of these binds.
    fn leads_to(&self, host: &dyn Host, declared: &Path, bind: &Bind) -> bool {
        let is_writable_above = |mount: &Mount| {
            !mount.is_read_only() && mount.source != declared && declared.starts_with(&mount.source)
        };
        let followed = || match self.binds().any(is_writable_above) {
            true => host.follow_system_links(declared),
            false => host.resolve(declared),
        };
        declared == bind.source || followed() == bind.source
    }

    fn binds(&self) -> impl Iterator<Item = &Mount> {
        let is_bind = |mount: &&Mount| mount.is_bind() || mount.kind.is_empty();
        self.mounts.iter().filter(is_bind).filter(|mount| mount.source.is_absolute())
    }
}

//! Whether a record that no tenant can write says who added a mount or a device.
//!
//! The rules ask only about what they would otherwise refuse, and each record is read at most once.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use crate::Container;
use crate::binds::{Bind, Class};
use crate::host::{DeviceNumber, Stage};
use crate::judged::Judged;
use crate::pattern::clean;
use crate::spec::{DeviceRule, Mount};
use crate::text::{listed, printable, shortened};

const MAX_UNREAD_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    /// The kubelet's checkpoint of what device plugins allocated.
    DevicePlugins,
    Cdi,
    /// containerd's `base_runtime_spec`.
    BaseSpecs,
}

const RECORDS: [Record; 3] = [Record::DevicePlugins, Record::Cdi, Record::BaseSpecs];

/// What one record says is added to one container.
#[derive(Debug, Default)]
pub struct Declared {
    pub mounts: Vec<Mount>,
    pub devices: Vec<DeclaredDevice>,
    /// Each part that could not be read and so declares nothing, with the cause.
    pub unread: Vec<String>,
}

#[derive(Debug)]
pub struct DeclaredDevice {
    pub host_path: PathBuf,
    /// Of `rwm`. Empty for all.
    pub access: String,
}

/// What has been read for a container so far.
#[derive(Default)]
pub struct Evidence {
    records: [OnceCell<Declared>; RECORDS.len()],
    judged: OnceCell<Result<Option<Judged>, String>>,
    claimed: OnceCell<Option<Result<Vec<PathBuf>, String>>>,
    pub(crate) unread_of_engine: Vec<String>,
}

fn records<'a>(container: &'a Container) -> impl Iterator<Item = &'a Declared> {
    RECORDS.into_iter().zip(&container.evidence.records).map(|(record, read)| {
        read.get_or_init(|| container.host.declared(record, container.identity.pod()))
    })
}

fn judged<'a>(container: &'a Container) -> Option<&'a Judged> {
    // The shim judges all of a spec, whatever an earlier start has left in it.
    if container.host.stage() == Stage::Starting {
        return None;
    }
    container
        .evidence
        .judged
        .get_or_init(|| Judged::left_in(container.spec))
        .as_ref()
        .ok()?
        .as_ref()
}

pub(crate) fn vouches_for_bind(container: &Container, bind: &Bind) -> bool {
    judged(container).is_some_and(|judged| judged.lacks_mount(&bind.destination))
        || bind.class == Class::HostPath
            && records(container).any(|declared| declared.has_bind(container, bind))
        || is_claimed(container, bind)
}

fn claimed<'a>(container: &'a Container) -> Option<&'a Result<Vec<PathBuf>, String>> {
    let ask = || container.host.claimed_paths(container.identity.pod()?);
    container.evidence.claimed.get_or_init(ask).as_ref()
}

/// Whether a persistent volume of type hostPath could be told from any other host path here.
pub(crate) fn knows_claims(container: &Container) -> bool {
    claimed(container).is_some()
}

/// As in a grant, only the system's links are followed: a tenant may have made any other.
fn is_claimed(container: &Container, bind: &Bind) -> bool {
    let Some(Ok(volumes)) = claimed(container) else { return false };
    volumes.iter().filter(|volume| volume.is_absolute()).any(|volume| {
        let volume = clean(container.host.follow_system_links(volume));
        bind.host_names().iter().any(|path| path.starts_with(&volume))
    })
}

pub(crate) fn vouches_for_file_system(container: &Container, mount: &Mount) -> bool {
    let destination = clean(&mount.destination);
    let is_same = |declared: &Mount| {
        (&declared.kind, &declared.source, &declared.options)
            == (&mount.kind, &mount.source, &mount.options)
            && clean(&declared.destination) == destination
    };
    judged(container).is_some_and(|judged| judged.lacks_mount(&destination))
        || records(container).any(|declared| declared.mounts.iter().any(is_same))
}

/// `paths` are what the node calls the device.
pub(crate) fn vouches_for_device(
    container: &Container,
    number: DeviceNumber,
    paths: &[PathBuf],
) -> bool {
    let rules = container.spec.linux.resources.devices.iter();
    let own_rules = rules.filter(|rule| {
        rule.allow && (rule.major, rule.minor) == (Some(number.major), Some(number.minor))
    });
    // To make a node for a device is no access to it.
    let access = own_rules.flat_map(|rule| rule.access.chars()).filter(|&letter| letter != 'm');
    let is_same = |DeclaredDevice { host_path, access: most }: &DeclaredDevice| {
        (most.is_empty() || access.clone().all(|letter| most.contains(letter)))
            && (paths.contains(host_path) || container.host.is_device(host_path, number))
    };
    judged(container).is_some_and(|judged| judged.lacks_device(number))
        || records(container).any(|declared| declared.devices.iter().any(is_same))
}

/// For a rule that allows more than one device.
pub(crate) fn vouches_for_range(container: &Container, rule: &DeviceRule) -> bool {
    judged(container).is_some_and(|judged| judged.lacks_rule(rule))
}

/// The end of a refusal, which names what was called for and could not be read. Empty if all could.
pub(crate) fn unread(container: &Container) -> String {
    let Evidence { records, judged, claimed, unread_of_engine } = &container.evidence;
    let of_records = records.iter().filter_map(OnceCell::get).flat_map(|read| &read.unread);
    let of_shim = judged.get().and_then(|read| read.as_ref().err());
    let of_cluster = claimed.get().and_then(|read| read.as_ref()?.as_ref().err());
    let all = listed(unread_of_engine.iter().chain(of_shim).chain(of_records).chain(of_cluster));
    if all.is_empty() {
        return all;
    }
    format!(" (evidence that could not be read: {})", printable(&shortened(&all, MAX_UNREAD_CHARS)))
}

impl Declared {
    /// With the same source and destination, and no more access.
    fn has_bind(&self, container: &Container, bind: &Bind) -> bool {
        self.binds().any(|mount| {
            clean(&mount.destination) == bind.destination
                && (bind.read_only || !mount.is_read_only())
                && bind.propagation <= mount.propagation()
                && self.leads_to(container, &clean(&mount.source), bind)
        })
    }

    /// Engines follow a source's links before we see the spec, so they are followed here too,
    /// unless the container could have made them through another of these binds.
    fn leads_to(&self, container: &Container, declared: &Path, bind: &Bind) -> bool {
        let is_writable_above = |mount: &Mount| {
            !mount.is_read_only() && mount.source != declared && declared.starts_with(&mount.source)
        };
        declared == bind.source
            || bind.source
                == match self.binds().any(is_writable_above) {
                    true => container.host.follow_system_links(declared),
                    false => container.host.resolve(declared),
                }
    }

    fn binds(&self) -> impl Iterator<Item = &Mount> {
        let is_bind = |mount: &&Mount| mount.is_bind() || mount.kind.is_empty();
        self.mounts.iter().filter(is_bind).filter(|mount| mount.source.is_absolute())
    }
}

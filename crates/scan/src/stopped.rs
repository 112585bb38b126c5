//! Finds the containers that do not run now, but will when their pod or its like starts again:
//! finished init containers and jobs, and those that are being refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use mountwarden_engines::{self as engines, cri_pods};
use mountwarden_grpc::UNIMPLEMENTED;
use mountwarden_linux::files::children;
use mountwarden_node::refusals::{self, Refusal};
use mountwarden_node::{Bundle, Facts, Stage};
use mountwarden_policy::spec::Spec;
use mountwarden_policy::{
    Container, Decision, Engine, HostNamespace, Identity, Keyword, Policy, Settings, decide, quoted,
};

/// A pod's uid, and a container's name or none for the sandbox. Each attempt has the same.
pub type Slot = (String, Option<String>);

pub fn slot_of(identity: &Identity) -> Option<Slot> {
    identity.pod().and_then(|pod| Some((pod.uid.clone()?, pod.container.clone())))
}

pub struct Stopped {
    pub id: String,
    pub engine: Engine,
    pub was_refused: bool,
    pub bundle: Bundle,
    at: SystemTime,
}

pub struct Search<'a> {
    settings: &'a Settings,
    running: BTreeSet<Slot>,
    /// The last attempt in each slot where nothing runs.
    pub latest: BTreeMap<Slot, Stopped>,
    /// What could not be seen, and why.
    pub unseen: Vec<String>,
}

impl<'a> Search<'a> {
    /// An engine in `expected` is reported if it answers on none of `sockets`.
    pub fn run(
        sockets: &BTreeSet<(Engine, &Path)>,
        mut expected: BTreeSet<Engine>,
        running: BTreeSet<Slot>,
        settings: &'a Settings,
    ) -> Self {
        let mut search = Self { settings, running, latest: BTreeMap::new(), unseen: Vec::new() };
        let (mut answered, mut failures) = (BTreeSet::new(), BTreeMap::new());
        for (engine, socket) in sockets {
            let Err(error) = search.ask(*engine, socket) else {
                answered.insert(*engine);
                continue;
            };
            // Docker's containerd has no CRI service, and no pods.
            let has_no_cri = error
                .downcast_ref()
                .is_some_and(|it: &mountwarden_grpc::Error| it.has_code(UNIMPLEMENTED));
            if socket.exists() && !has_no_cri {
                expected.insert(*engine);
                failures.insert(*engine, format!(" on {} ({error:#})", socket.display()));
            }
        }
        for engine in expected.difference(&answered) {
            let cause = failures.remove(engine).unwrap_or_default();
            search.unseen.push(format!(
                "not seen: finished init containers and jobs, because {engine} does not answer{cause}"
            ));
        }
        refusals::all(settings).for_each(|refusal| search.add_refusal(refusal));
        search
    }

    fn ask(&mut self, engine: Engine, socket: &Path) -> Result<()> {
        let mut sandboxes = cri_pods::sandboxes(socket)?;
        // The engine keeps a deleted pod until the kubelet's next garbage collection.
        sandboxes.retain(|it| {
            it.is_ready() || refusals::kubelet_has_pod(&it.metadata.uid, self.settings)
        });
        let containers = cri_pods::containers(socket)?;
        for sandbox in &sandboxes {
            let slot = |name: Option<&String>| (sandbox.metadata.uid.clone(), name.cloned());
            let own = containers.iter().filter(|it| it.sandbox_id == sandbox.id);
            let own = own.map(|it| (slot(Some(&it.name)), &it.id, it.created_at));
            let mut attempts = Vec::from_iter(own);
            attempts.push((slot(None), &sandbox.id, sandbox.created_at));
            attempts.retain(|(slot, ..)| !self.running.contains(slot));
            if attempts.is_empty() {
                continue;
            }
            let Some((info, shared)) = cri_pods::sandbox_info(socket, &sandbox.id)? else {
                continue;
            };
            let mut sandbox_info = Some(info);
            for (slot, id, created_at) in attempts {
                let info = match slot.1 {
                    Some(_) => cri_pods::container_info(socket, id)?,
                    // CRI-O's sandboxes mostly have no container, and so no spec.
                    None => sandbox_info.take().filter(|info| info.runtime_spec.is_some()),
                };
                let Some(info) = info else { continue };
                match self.bundle_of(engine, id, info) {
                    Ok(bundle) => {
                        let at = SystemTime::UNIX_EPOCH + Duration::from_nanos(created_at);
                        let stopped =
                            Stopped { id: id.clone(), engine, was_refused: false, bundle, at };
                        self.add(slot, stopped, &shared);
                    }
                    Err(error) => {
                        let (pod, name) = (&sandbox.metadata, slot.1.unwrap_or_default());
                        let name = quoted(format!("{}/{}/{name}", pod.namespace, pod.name));
                        self.unseen.push(format!("not seen: {name}: {error:#}"));
                    }
                }
            }
        }
        Ok(())
    }

    fn bundle_of(&self, engine: Engine, id: &str, info: cri_pods::Info) -> Result<Bundle> {
        let spec =
            info.runtime_spec.ok_or_else(|| anyhow::anyhow!("{engine} has no spec of it"))?;
        let mut bundle =
            Bundle::parse("/".into(), id.into(), spec.get().into(), Some(engine), self.settings)?;
        // The kubelet detaches a finished pod's block volumes, which then look like any disk.
        let uid = bundle.identity.pod().and_then(|pod| pod.uid.as_deref()).unwrap_or("-");
        let roots = self.settings.kubelet_roots.iter();
        let volumes =
            Vec::from_iter(roots.map(|it| it.join("pods").join(uid).join("volumeDevices")));
        for device in info.config.unwrap_or_default().devices {
            if volumes.iter().any(|dir| device.host_path.starts_with(dir)) {
                drop_device(&mut bundle.spec, &device.container_path);
            }
        }
        Ok(bundle)
    }

    fn add_refusal(&mut self, refusal: Refusal) {
        let Refusal { at, id, identity, bundle: dir, host_namespaces, spec, announced_by, .. } =
            refusal;
        let json = spec.to_string().into_bytes();
        let (Some(slot), Ok(spec)) = (slot_of(&identity), Spec::parse(&json)) else { return };
        let Some(engine) = announced_by.or(engines::owning(&dir, &identity)) else { return };
        let announced = announced_by.is_some();
        let bundle = Bundle { config: dir.clone(), dir, json, spec, identity, announced };
        self.add(slot, Stopped { id, engine, was_refused: true, bundle, at }, &host_namespaces);
    }

    fn add(&mut self, slot: Slot, mut stopped: Stopped, shared: &BTreeSet<HostNamespace>) {
        let is_latest = self.latest.get(&slot).is_none_or(|other| other.at <= stopped.at);
        if is_latest && !self.running.contains(&slot) {
            settle_namespaces(&mut stopped.bundle.spec, shared);
            self.latest.insert(slot, stopped);
        }
    }
}

/// Makes a spec say outright which namespaces are the node's. It joins its pod's by the sandbox's
/// pid, which any process may have by now.
fn settle_namespaces(spec: &mut Spec, shared: &BTreeSet<HostNamespace>) {
    spec.linux.namespaces.retain_mut(|entry| {
        let Some(kind) = HostNamespace::from_word(&entry.kind) else { return true };
        let joins = !std::mem::take(&mut entry.path).as_os_str().is_empty();
        !(joins && shared.contains(&kind))
    });
}

fn drop_device(spec: &mut Spec, path: &Path) {
    for device in spec.linux.devices.extract_if(.., |device| device.path == path) {
        let number = (&device.kind, Some(device.major), Some(device.minor));
        spec.linux.resources.devices.retain(|rule| (&rule.kind, rule.major, rule.minor) != number);
    }
}

impl Stopped {
    /// Its verdict if it started now, and what that had to leave out.
    pub fn judge(&self, policy: &Policy, settings: &Settings) -> (Decision, Vec<String>) {
        let facts = Facts::new(Stage::Stopped);
        let container = Container::new(self.bundle.request(Some(&self.id)), settings, &facts);
        let matters = !policy.allowance_on(&facts, container.identity).opens_whole_host();
        let blind_spots = lost_sub_paths(&container).filter(|_| matters).map(|volume| {
            format!(
                "whether the volume {} is a hostPath, because its subPath is unmounted. \
                 mountwarden policy suggest --all also reads the journal",
                quoted(volume)
            )
        });
        (decide(&container, policy), blind_spots.collect())
    }
}

/// The volumes of the subPaths that no longer show where they came from.
fn lost_sub_paths<'a>(container: &'a Container) -> impl Iterator<Item = &'a std::ffi::OsStr> {
    container.binds.iter().filter_map(|bind| {
        let pod_dir = container.pod_dirs.iter().find(|dir| bind.source.starts_with(dir))?;
        let volume =
            bind.source.strip_prefix(pod_dir.join("volume-subpaths")).ok()?.iter().next()?;
        let is_the_pods = children(pod_dir.join("volumes")).any(|it| it.join(volume).exists());
        (!is_the_pods && container.node()?.stacked_at(&bind.source) == 0).then_some(volume)
    })
}

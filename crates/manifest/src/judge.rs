//! Has each container of a workload's pods judged.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use mountwarden_policy::manifest::Forecast;
use mountwarden_policy::{
    Container, Decision, Grant, Identity, Pod, Policy, Rule, Settings, Sourced, Verdict, decide,
    fits, listed, quoted,
};

use crate::any_node::AnyNode;
use crate::forecast::{Subject, UID, host_bind, value};
use crate::grant_index::GrantIndex;
use crate::judgement::{Judgement, fits_pod};
use crate::pod::Source;
use crate::{Inventory, Workload};

pub struct Judge<'a> {
    inventory: &'a Inventory,
    grants: GrantIndex<'a>,
    /// The policy without its grants.
    defaults: Policy,
    settings: &'a Settings,
    node: AnyNode<'a>,
    /// By kind, namespace and name, each with its judgement once a pod has been compared with it.
    controllers: BTreeMap<[&'a str; 3], (&'a Workload, OnceCell<Judgement<'a>>)>,
}

impl<'a> Judge<'a> {
    /// A judge for the time `now`, in seconds since the epoch.
    pub fn new(
        inventory: &'a Inventory,
        policy: &'a Policy,
        settings: &'a Settings,
        now: i64,
    ) -> Self {
        let controllers = inventory.workloads.iter().filter(|it| it.kind != "Pod");
        let controllers =
            controllers.map(|it| ([&*it.kind, &*it.namespace, &*it.name], (it, OnceCell::new())));
        let node = AnyNode { now, namespaces: &inventory.namespaces };
        let defaults = Policy { grants: Vec::new(), ..policy.clone() };
        let grants = GrantIndex::of(&policy.grants);
        Self { inventory, grants, defaults, settings, node, controllers: controllers.collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = Judgement<'a>> {
        self.inventory.workloads.iter().map(|workload| self.judge(workload))
    }

    /// Whether its owner's judgement says all that this one does. An injected sidecar, a debug
    /// container or an older revision can make a pod differ.
    pub fn repeats_its_owner(&self, own: &Judgement) -> bool {
        let owner =
            own.owner.and_then(|it| self.controllers.get(&[&*it.kind, &it.namespace, &it.name]));
        owner.map(|(owner, judged)| judged.get_or_init(|| self.judge(owner))).is_some_and(|owner| {
            own.findings.iter().all(|it| owner.findings.iter().any(|other| other.says(it)))
                && (own.warnings.iter())
                    .all(|it| owner.warnings.iter().any(|other| other.message == it.message))
        })
    }

    pub fn judge(&self, workload: &'a Workload) -> Judgement<'a> {
        self.with(&[], workload)
    }

    /// Judges with these grants besides the policy's.
    pub fn with(&self, more: &[Sourced<Grant>], workload: &'a Workload) -> Judgement<'a> {
        let near = self.grants.near(&workload.namespace, &workload.naming.pods_of(&workload.name));
        self.under(near.into_iter().chain(more), workload)
    }

    /// Judges with these grants in place of the policy's.
    pub fn under<'g>(
        &self,
        grants: impl Iterator<Item = &'g Sourced<Grant>>,
        workload: &'a Workload,
    ) -> Judgement<'a> {
        let in_input = |(kind, name): &'a (String, String)| {
            self.controllers.get(&[&**kind, &*workload.namespace, &**name]).map(|it| it.0)
        };
        let mut judgement = Judgement {
            workload,
            owner: workload.owners.iter().rev().find_map(in_input),
            verdict: Verdict::Allow,
            findings: Vec::new(),
            warnings: Vec::new(),
            advice: Vec::new(),
            depends: Vec::new(),
            plan: Vec::new(),
        };
        let all_names = workload.naming.pods_of(&workload.name);
        let in_namespace = Vec::from_iter(grants.filter(|grant| {
            grant.value.matches.namespace_patterns().any(|it| fits(it, &workload.namespace))
        }));
        // Each decision goes through every grant, so those for other pods are left out beforehand.
        let may_match =
            |it: &Grant| it.matches.pod.is_empty() || all_names.iter().any(|pod| fits_pod(it, pod));
        let grants = in_namespace.iter().copied().filter(|it| may_match(&it.value)).cloned();
        let policy = Policy { grants: grants.collect(), ..self.defaults.clone() };
        let in_force =
            in_namespace.iter().map(|it| &it.value).filter(|it| !it.has_expired(self.node.now));
        let by_name = Vec::from_iter(in_force.filter(|grant| !grant.matches.pod.is_empty()));
        // Names that the same grants fit get the same decisions.
        let mut seen = BTreeSet::new();
        let distinct = Vec::from_iter(all_names.iter().filter(|name| {
            seen.insert(Vec::from_iter(by_name.iter().map(|grant| fits_pod(grant, name))))
        }));
        let mut idle = Vec::new();
        let containers = workload.pod.containers.iter().map(Some);
        for container in std::iter::once(None).chain(containers) {
            let subject = Subject { pod: &workload.pod, container };
            let mut forecast = subject.forecast();
            let identities =
                Vec::from_iter(distinct.iter().map(|it| identity(workload, it, subject)));
            for (index, identity) in identities.iter().enumerate() {
                let mut decision = self.decide(&forecast, identity, &policy);
                if index == 0 && container.is_some() {
                    let own = decision.warnings.extract_if(.., |it| it.idle_annotation.is_some());
                    idle.push(own.collect());
                }
                judgement.absorb(subject, decision, index == 0);
            }
            self.note_what_depends(&mut judgement, subject, &identities[0], &policy);
            self.note_claims(&mut judgement, subject, &mut forecast, &identities, &policy);
        }
        judgement.note_idle_annotations(idle);
        judgement.advise();
        if !judgement.findings.is_empty() {
            judgement.note_partial_grants(&by_name, &all_names);
        }
        if judgement.verdict == Verdict::Deny {
            judgement.plan.clear();
        }
        judgement
    }

    fn decide(&self, forecast: &Forecast, identity: &Identity, policy: &Policy) -> Decision {
        decide(&Container::of_manifest(forecast, identity, self.settings, &self.node), policy)
    }

    fn note_what_depends(
        &self,
        judgement: &mut Judgement<'a>,
        subject: Subject<'a>,
        identity: &Identity,
        policy: &Policy,
    ) {
        let Some(container) = subject.container else { return };
        let policy = policy.for_labels(identity, &self.node).policy;
        let allowance = policy.allowance_for(identity, self.node.now);
        if allowance.is_unrestricted() {
            return;
        }
        let is_broken = |rule| {
            let mut findings = judgement.findings.iter();
            findings.any(|it| it.container == Some(&container.name) && it.violation.rule == rule)
        };
        let mut notes = Vec::new();
        let mut volumes = subject.mounts().filter_map(|(_, volume)| volume);
        if let Some(volume) = volumes.find(|it| matches!(it.value, Source::HostPath(_)))
            && !allowance.opens_whole_host()
            && !is_broken(Rule::HostPath)
        {
            let message = "the node judges a host path by where its symlinks lead there";
            notes.push(subject.note(&volume.place, Some(Rule::HostPath), message.into()));
        }
        if let Some(place) = &container.devices {
            let message = "the node allows the devices and mounts that it has on record for this \
                           container, and judges any others";
            notes.push(subject.note(place, Some(Rule::Devices), message.into()));
        }
        if let Some(non_root) = subject.effective(|it| &it.non_root).filter(|it| it.value)
            && allowance.is_restricted()
            && value(subject.effective(|it| &it.user)).is_none()
        {
            let message =
                "without runAsUser, it starts only if the image's user is a number, and not 0";
            notes.push(subject.note(&non_root.place, Some(Rule::RunAsRoot), message.into()));
        }
        let mut grants = policy.grants_for(identity);
        if let Some(grant) =
            grants.find(|it| !it.matches.image.is_empty() && !it.has_expired(self.node.now))
        {
            let message = format!(
                "grant {} holds if the node's engine reports the image as {}",
                quoted(&grant.name),
                quoted(container.image.as_deref().unwrap_or_default())
            );
            notes.push(subject.note(&container.place, None, message));
        }
        judgement.depends.extend(notes);
    }

    /// Notes the claims that lead to a host path. The admin made their volumes, so they break no
    /// rule. But a node sees only the bind, unless the cluster tells it of the claim.
    fn note_claims(
        &self,
        judgement: &mut Judgement<'a>,
        subject: Subject<'a>,
        forecast: &mut Forecast,
        identities: &[Identity],
        policy: &Policy,
    ) {
        let Workload { namespace, name, .. } = judgement.workload;
        for (mount, volume) in subject.mounts().filter_map(|(mount, it)| Some((&mount.value, it?)))
        {
            let paths =
                self.inventory.storage.host_paths(namespace, name, &mount.volume, &volume.value);
            if paths.is_empty() {
                continue;
            }
            forecast.binds = paths.iter().map(|path| host_bind(path, mount)).collect();
            if let Source::Claim { read_only: true, .. } = volume.value {
                forecast.binds.iter_mut().for_each(|bind| bind.read_only = true);
            }
            let mut decisions = identities.iter().map(|it| self.decide(forecast, it, policy));
            if decisions.any(|it| it.violations.iter().any(|it| it.rule == Rule::HostPath)) {
                let message = format!(
                    "{} claims a PersistentVolume that is the host's {}. A node knows that under \
                     the Helm chart with apiAccess, and otherwise wants a grant of host_paths",
                    quoted(&mount.volume),
                    listed(paths.iter().map(quoted)),
                );
                judgement.depends.push(subject.note(&volume.place, Some(Rule::HostPath), message));
            }
        }
    }
}

fn identity(workload: &Workload, pod: &str, subject: Subject) -> Identity {
    Identity::Pod(Pod {
        namespace: workload.namespace.clone(),
        name: Some(pod.into()),
        uid: Some(UID.into()),
        container: subject.container.map(|container| container.name.clone()),
        image: subject.container.and_then(|container| container.image.clone()),
        is_sandbox: subject.container.is_none(),
        ..Pod::default()
    })
}

//! What the hook is to do for a container.

mod steps;
mod supplies;
mod unions;
mod writable;

use std::path::Path;

use serde::{Serialize, Serializer};
pub use steps::*;

use crate::spec::DeviceNumber;
use crate::union_paths::Choice;
use crate::{Allowance, Container, Policy, Propagation, VolumeKind, Warning, annotations};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
}

impl Plan {
    /// The plan for a refused container, whose runtime has mounted before a hook could refuse.
    pub(crate) fn for_refused(container: &Container) -> Self {
        let leaks =
            container.binds.iter().any(|bind| bind.propagation == Propagation::Bidirectional);
        Self { steps: Vec::from_iter(leaks.then_some(Step::RemoveLeaks)) }
    }

    pub(crate) fn for_admitted(
        container: &Container,
        policy: &Policy,
        allowance: &Allowance,
        choice: &Choice,
        warnings: &mut Vec<Warning>,
    ) -> Self {
        let Self { mut steps } = Self::for_refused(container);
        let has = |kind| container.binds.iter().any(|bind| bind.volume(kind).is_some());

        let binds = Vec::from_iter(container.binds.iter().filter(|it| it.is_swappable()).cloned());
        let verifies = !binds.is_empty() && !allowance.opens_whole_host();
        steps.extend(verifies.then_some(Step::Verify(binds)));
        steps.extend(has(VolumeKind::Csi).then_some(Step::CheckVolumes));

        let writable = writable::steps(container, allowance, warnings);
        let unions = unions::steps(container, policy, choice, warnings);
        steps.extend(supplies::steps(container, allowance, &unions));
        steps.extend(writable.into_iter().chain(unions));
        steps.extend(unions::join(container, policy).map(Step::JoinUnions));
        // A privileged container has the real device, and mounts by itself.
        if annotations::asks_for_fuse(container) && allowance.allows_fuse() && !container.privileged
        {
            steps.push(Step::Fuse);
        }
        if has(VolumeKind::EmptyDir) && container.annotation(annotations::FUSE).is_some() {
            steps.push(Step::ShareFuse);
        }
        Self { steps }
    }

    pub fn supplies(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.supplies())
    }

    /// The devices that must be in the spec before the runtime has it.
    pub fn devices(&self) -> impl Iterator<Item = (&Path, DeviceNumber)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Device(Device { path, found: Ok(number) }) => Some((&**path, *number)),
            _ => None,
        })
    }

    /// Whether the container is refused if the hook cannot even begin. Nearly every pod has
    /// [`JoinUnions`] and nothing to join, and a full `/run` must not stop them all.
    pub fn is_required(&self) -> bool {
        self.steps.iter().any(|step| step.is_required() && !matches!(step, Step::JoinUnions(_)))
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(self.supplies())
    }
}

//! The shape that every rule has.

use serde::Serialize;

use crate::Container;
use crate::model::{Allowance, Profile};
use crate::spec::Process;

pub struct Definition {
    pub guide: Guide,
    pub reach: Reach,
    pub check: fn(&Container, &Allowance) -> Finding,
    /// For what is unwise and breaks no rule. No grant silences it.
    pub warn: Option<fn(&Container) -> Option<String>>,
}

/// What `mountwarden explain` says of a rule.
#[derive(Serialize)]
pub struct Guide {
    pub guards: &'static str,
    pub instead: &'static str,
    /// What a grant says to allow it. Empty if none can.
    pub grant: &'static str,
}

/// When a rule applies.
pub struct Reach {
    /// It applies under this profile, and under the tighter ones.
    pub loosest_profile: Profile,
    pub privileged: Privileged,
    /// Whether only a manifest shows what breaks it, so that a node never applies it.
    pub manifest_only: bool,
    /// Whether an [announced](Container::announced) container shows enough to be refused by it.
    pub announced: bool,
    /// Whether a pod's sandbox is judged by it too.
    pub sandbox: bool,
    /// Whether it also judges a manifest's pod-level fields, which are matched as a sandbox is.
    pub pod_fields: bool,
    /// Given a container's own process and an exec's, whether the exec adds anything to judge.
    pub exec: Option<fn(&Process, &Process) -> bool>,
    /// Whether `waive` turns it off, for want of a grant key of its own.
    pub waivable: bool,
}

/// What `privileged` means for a rule.
pub enum Privileged {
    StillApplies,
    /// The grant `privileged = true` turns it off.
    CoveredByGrant,
    /// So does being privileged: the rule `privileged` says it all, and this one is not listed too.
    CoveredByContainer,
}

/// What was asked with the narrower way to get it, and what a grant would need.
pub type Finding = Option<(String, Allowance)>;

pub const FUSE_HINT: &str = "FUSE needs only the pod annotation mountwarden/fuse and a fuse grant";

impl Reach {
    pub fn includes(&self, container: &Container) -> bool {
        match (container.manifest.is_some(), container.identity.is_sandbox()) {
            (true, true) => self.pod_fields,
            (true, false) => true,
            (false, true) => self.sandbox,
            (false, false) if container.announced => self.announced,
            (false, false) => !self.manifest_only,
        }
    }

    pub fn covers(&self, container: &Container, allowance: &Allowance) -> bool {
        let is_covered_by_privileged = match self.privileged {
            Privileged::StillApplies => false,
            Privileged::CoveredByGrant => allowance.privileged,
            Privileged::CoveredByContainer => allowance.privileged || container.privileged,
        };
        allowance.profile.unwrap_or(Profile::Baseline) <= self.loosest_profile
            && !is_covered_by_privileged
    }
}

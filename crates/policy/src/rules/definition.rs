//! The shape that every rule has.

use crate::spec::Process;
use crate::{Allowance, Container, Profile};

/// A rule, with the texts that `mountwarden explain` shows.
pub struct Definition {
    pub guards: &'static str,
    pub instead: &'static str,
    /// What a grant says to allow it. Empty if none can.
    pub grant: &'static str,
    pub reach: Reach,
    pub(super) check: Check,
}

/// A rule's test, which says what was asked for and the narrower way to get it.
pub enum Check {
    Grantable(fn(&Container, &Allowance) -> Finding),
    /// For a rule that has no grant key of its own, and that `waive` turns off.
    Waivable(fn(&Container, &Allowance) -> Option<String>),
}

/// A violation's message, and what a grant would have to add.
pub type Finding = Option<(String, Allowance)>;

/// One finding for a rule that has several parts.
pub fn joined(findings: impl IntoIterator<Item = Finding>) -> Finding {
    findings.into_iter().flatten().reduce(|(message, mut needs), (more, also)| {
        needs.absorb(&also);
        (format!("{message}. Also, {more}"), needs)
    })
}

pub const FUSE_HINT: &str = "FUSE needs only the pod annotation mountwarden/fuse and a fuse grant";

/// When a rule applies: on a node, in `check`, and in the API server.
pub struct Reach {
    pub loosest_profile: Profile,
    pub scopes: &'static [Scope],
    pub exemption: Option<Exemption>,
    /// Given a container's own process and an exec's, whether the exec adds anything to judge.
    pub exec: Option<fn(&Process, &Process) -> bool>,
}

/// A kind of input that a rule judges.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// A container's whole OCI spec.
    Specs,
    /// The part of a spec that NRI shows, where that is enough to refuse it.
    Announcements,
    Sandboxes,
    /// A container in a manifest.
    Manifests,
    /// A manifest's pod-level fields, which grants match as they do a sandbox.
    PodFields,
}

/// A way in which `privileged` turns a rule off.
#[derive(Clone, Copy, PartialEq)]
pub enum Exemption {
    /// By the grant `privileged = true`.
    GrantedPrivileged,
    /// By that grant, or by being privileged, of which the rule `privileged` says it all.
    Privileged,
}

impl Reach {
    /// The reach of a rule that applies under this profile, and under the tighter ones.
    pub(super) const fn up_to(loosest_profile: Profile, scopes: &'static [Scope]) -> Self {
        Self { loosest_profile, scopes, exemption: None, exec: None }
    }

    pub(super) const fn unless(self, exemption: Exemption) -> Self {
        Self { exemption: Some(exemption), ..self }
    }

    pub(super) const fn and_execs(self, adds: fn(&Process, &Process) -> bool) -> Self {
        Self { exec: Some(adds), ..self }
    }
}

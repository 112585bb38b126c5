//! The one function that decides, and what it returns.

use crate::binds::{Bind, VolumeKind};
use crate::model::{Allowance, Mode, Policy, Propagation, timestamp};
use crate::plan::{self, Action};
use crate::rules::{Violation, Warning};
use crate::text::{listed, quoted};
use crate::{Container, Identity, Keyword, Rule, annotations};

keywords! { Verdict { Allow = "allow", Audit = "audit", Deny = "deny" } }

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    pub mode: Mode,
    pub violations: Vec<Violation>,
    pub warnings: Vec<Warning>,
    /// What to change in the container. Empty for one that is denied or only observed.
    pub plan: Vec<Action>,
    /// The binds whose source could change between the verdict and the runtime's mount.
    pub verify: Vec<Bind>,
    /// Whether other containers, the agent or the clean-up need to know of this one.
    pub track: bool,
}

pub fn decide(container: &Container, policy: &Policy) -> Decision {
    let allowance = policy.allowance_for(container.identity, container.host.now());
    let is_sandbox = container.identity.is_sandbox();
    let rules = if is_sandbox { &Rule::for_sandboxes() } else { Rule::ALL };
    let mut decision = Decision::by_rules(rules, container, policy, &allowance);
    if is_sandbox {
        return decision;
    }
    decision.warnings = rules.iter().filter_map(|rule| rule.warn(container)).collect();
    if decision.verdict != Verdict::Deny && decision.mode != Mode::Observe && !container.restoring {
        decision.plan = plan::make(container, policy, &allowance, &mut decision.warnings);
        if !allowance.opens_whole_host() {
            let swappable = container.binds.iter().filter(|bind| bind.is_swappable());
            decision.verify = swappable.cloned().collect();
        }
        let shares_empty_dirs = plan::pod_may_have_unions(container, policy)
            || container.annotation(annotations::FUSE).is_some();
        decision.track = container.binds.iter().any(|bind| {
            bind.propagation == Propagation::Bidirectional
                || bind.volume(VolumeKind::Csi).is_some()
                || shares_empty_dirs && bind.volume(VolumeKind::EmptyDir).is_some()
        });
    }
    decision
}

impl Decision {
    pub(crate) fn by_rules(
        rules: &[Rule],
        container: &Container,
        policy: &Policy,
        allowance: &Allowance,
    ) -> Self {
        let mut violations: Vec<_> =
            rules.iter().filter_map(|rule| rule.check(container, allowance)).collect();
        for violation in &mut violations {
            mention_expired_grants(violation, container, policy, allowance);
        }
        Self::of(violations, allowance.mode.unwrap_or(Mode::Enforce))
    }

    pub(crate) fn of(violations: Vec<Violation>, mode: Mode) -> Self {
        let verdict = match mode {
            _ if violations.is_empty() => Verdict::Allow,
            Mode::Audit | Mode::Observe => Verdict::Audit,
            Mode::Enforce => Verdict::Deny,
        };
        let (warnings, plan, verify) = Default::default();
        Self { verdict, mode, violations, warnings, plan, verify, track: false }
    }

    pub fn needs_hook(&self) -> bool {
        self.track || !self.plan.is_empty() || !self.verify.is_empty()
    }

    /// Whether the container is refused if the hook cannot do its work.
    pub fn requires_hook(&self) -> bool {
        self.mode == Mode::Enforce
            && (!self.verify.is_empty() || self.plan.iter().any(Action::is_required))
    }

    /// Every violation, in one line.
    pub fn reason(&self, identity: &Identity) -> String {
        let outcome = if self.verdict == Verdict::Deny { "refused" } else { "would refuse" };
        let violations: Vec<_> = self.violations.iter().map(Violation::to_string).collect();
        format!("mountwarden {outcome} {identity}: {}", violations.join("; "))
    }

    /// The least that a grant would have to add.
    pub fn needs(&self) -> Allowance {
        let mut needs = Allowance::default();
        self.violations.iter().for_each(|violation| needs.absorb(&violation.needs));
        needs
    }
}

/// Names the expired grants that would have made a difference.
fn mention_expired_grants(
    violation: &mut Violation,
    container: &Container,
    policy: &Policy,
    allowance: &Allowance,
) {
    let now = container.host.now();
    let expired = policy.grants_for(container.identity).filter(|grant| {
        grant.has_expired(now) && {
            let mut with_grant = allowance.clone();
            with_grant.absorb(&grant.allows);
            with_grant.mode != allowance.mode
                || violation.rule.check(container, &with_grant).as_ref() != Some(violation)
        }
    });
    let notes = listed(expired.map(|grant| {
        let when = grant.expires.map(timestamp).unwrap_or_default();
        format!("grant {} expired at {when}", quoted(&grant.name))
    }));
    if !notes.is_empty() {
        violation.message = format!("{} ({notes})", violation.message);
    }
}

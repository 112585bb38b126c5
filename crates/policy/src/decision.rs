//! The one function that decides, and what it returns.

use crate::idle_annotations::Outcome;
use crate::plan::{Plan, Step};
use crate::rules::leak_warning;
use crate::union_paths::Choice;
use crate::{
    Allowance, Container, Identity, Mode, Policy, Rule, Verdict, Violation, Warning,
    idle_annotations, listed, quoted, timestamp,
};

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    pub mode: Mode,
    pub violations: Vec<Violation>,
    pub warnings: Vec<Warning>,
    pub plan: Plan,
}

pub fn decide(container: &Container, policy: &Policy) -> Decision {
    let settled = policy.for_labels(container.identity, container.host);
    let policy = &*settled.policy;
    let allowance = policy.allowance_for(container.identity, container.host.now());
    let rules = Rule::for_container(container);
    let mut decision = Decision::by_rules(&rules, container, policy, &allowance);
    if let Some((violation, cause)) = decision.violations.last_mut().zip(settled.unknown) {
        violation.message += &format!(" (no grant by namespace_labels counts: {cause})");
    }
    if container.identity.is_sandbox() {
        return decision;
    }
    decision.warnings = Vec::from_iter(leak_warning(container));
    let choice = Choice::of(container, policy);
    if decision.verdict == Verdict::Deny {
        decision.plan = Plan::for_refused(container);
    } else if decision.mode != Mode::Observe && !container.restoring {
        decision.plan =
            Plan::for_admitted(container, policy, &allowance, &choice, &mut decision.warnings);
    }
    let idle = idle_annotations::warnings(container, policy, &choice, &decision.outcome());
    decision.warnings.extend(idle);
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
        let mode = allowance.mode.unwrap_or(Mode::Enforce);
        let verdict = match mode {
            _ if violations.is_empty() => Verdict::Allow,
            Mode::Audit | Mode::Observe => Verdict::Audit,
            Mode::Enforce => Verdict::Deny,
        };
        Self { verdict, mode, violations, warnings: Vec::new(), plan: Plan::default() }
    }

    fn outcome(&self) -> Outcome {
        let has_union = self.plan.steps.iter().any(|it| matches!(it, Step::Union(_)));
        Outcome {
            mode: self.mode,
            lacks_union: self.verdict != Verdict::Deny && !has_union,
            breaks_sysctls: self.violations.iter().any(|it| it.rule == Rule::Sysctls),
        }
    }

    pub fn has_plan(&self) -> bool {
        !self.plan.steps.is_empty()
    }

    /// Whether the container is refused if the hook cannot do its work.
    pub fn requires_hook(&self) -> bool {
        self.mode == Mode::Enforce && self.plan.is_required()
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

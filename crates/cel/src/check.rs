//! The shape of a rule as CEL.
//!
//! A check lists what a pod asks for beyond the policy's defaults, and says which grants allow one
//! such thing. Its expressions see `variables.spec`, the container `c`, a grant's record `g`, and
//! the thing asked for, `x`.

use mountwarden_policy::{Exemption, Keyword, Policy, Profile, Rule, Scope};

use crate::grants::{BASELINE_PROFILE, PRIVILEGED, PRIVILEGED_PROFILE};
use crate::syntax::strings;

pub struct Check {
    pub rule: Rule,
    /// The field, worded so that the things asked for can follow it.
    pub field: String,
    pub advice: String,
    /// Lists of strings, in which an empty one stands for the field itself.
    pub pod_asks: Option<String>,
    pub container_asks: Option<String>,
    /// Words of a grant's `allows`, any of which allows all that is asked.
    words: Vec<&'static str>,
    allows_one: Option<String>,
    /// While this holds for a container's `grants`, another rule says the same.
    pub superseded: Option<String>,
    /// The rule's own, unless this part of it is for the restricted profile alone.
    pub loosest_profile: Profile,
}

impl Check {
    pub fn new(rule: Rule, field: &str, advice: &str) -> Self {
        let reach = &rule.definition().reach;
        let waiver = Rule::waivable().contains(&rule).then(|| rule.word());
        Self {
            rule,
            field: field.into(),
            advice: advice.into(),
            pod_asks: None,
            container_asks: None,
            words: waiver.into_iter().chain(reach.exemption.map(|_| PRIVILEGED)).collect(),
            allows_one: None,
            superseded: None,
            loosest_profile: reach.loosest_profile,
        }
    }

    pub fn only_restricted(self) -> Self {
        Self { loosest_profile: Profile::Restricted, ..self }
    }

    pub fn pod(self, asks: impl Into<String>) -> Self {
        let is_judged = self.rule.definition().reach.scopes.contains(&Scope::PodFields);
        Self { pod_asks: is_judged.then(|| asks.into()), ..self }
    }

    pub fn container(self, asks: impl Into<String>) -> Self {
        let asks = match self.rule.definition().reach.exemption {
            Some(Exemption::Privileged) => format!("{IS_PRIVILEGED} ? [] : {}", asks.into()),
            Some(Exemption::GrantedPrivileged) | None => asks.into(),
        };
        Self { container_asks: Some(asks), ..self }
    }

    pub fn allowed_by(mut self, words: &[&'static str]) -> Self {
        self.words.extend(words);
        self
    }

    pub fn allowed_where(self, condition: impl Into<String>) -> Self {
        Self { allows_one: Some(condition.into()), ..self }
    }

    pub fn superseded_under_restricted(self, policy: &Policy, condition: &str) -> Self {
        let looser = strings([BASELINE_PROFILE, PRIVILEGED_PROFILE]);
        let superseded = format!(
            "{condition} && !variables.windows && !grants.exists(g, sets.intersects(g.allows, {looser}))"
        );
        let is_restricted = policy.profile.value == Profile::Restricted;
        Self { superseded: is_restricted.then_some(superseded), ..self }
    }

    /// Whether the grant `g` allows `x`.
    pub fn allowed(&self) -> String {
        let looser: &[_] = match self.loosest_profile {
            Profile::Restricted => &[BASELINE_PROFILE, PRIVILEGED_PROFILE],
            Profile::Baseline => &[PRIVILEGED_PROFILE],
            Profile::Privileged => &[],
        };
        let words = strings(looser.iter().chain(&self.words));
        let by_word = format!("sets.intersects(g.allows, {words})");
        match &self.allows_one {
            Some(condition) => format!("{by_word} || {condition}"),
            None => by_word,
        }
    }
}

pub const CONTAINER: &str = "c.?securityContext";
pub const POD: &str = "variables.spec.?securityContext";
pub const IS_PRIVILEGED: &str = "c.?securityContext.?privileged.orValue(false)";

/// An optional: the container's own setting, or else its pod's.
pub fn effective(field: &str) -> String {
    format!("{CONTAINER}.?{field}.or({POD}.?{field})")
}

//! Settles a policy's `namespace_labels` for one pod.

use std::borrow::Cow;

use crate::{Allowance, Host, Identity, Labels, Match, Policy, fits};

/// The API server gives it to every namespace.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub struct Settled<'a> {
    pub policy: Cow<'a, Policy>,
    /// Why the labels are not known, if they could have mattered.
    pub unknown: Option<String>,
}

impl Policy {
    /// The policy in which each match that the labels of `identity`'s namespace fit names that
    /// namespace in their place. The host is asked only if a match could turn on them.
    pub fn for_labels(&self, identity: &Identity, host: &dyn Host) -> Settled<'_> {
        let as_it_is = |unknown| Settled { policy: Cow::Borrowed(self), unknown };
        let Some(pod) = identity.pod() else { return as_it_is(None) };
        // A union of one container bears on the others of its pod.
        let whole_pod = pod.sandbox();
        let is_open = |it: &Match| !it.namespace_labels.is_empty() && it.names_fit(&whole_pod);
        let of_unions = self.unions.iter().filter_map(|union| union.value.matches.as_ref());
        if !self.grants.iter().map(|grant| &grant.value.matches).chain(of_unions).any(is_open) {
            return as_it_is(None);
        }
        let labels = match host.namespace_labels(&pod.namespace) {
            Ok(labels) => labels,
            Err(cause) => return as_it_is(Some(cause)),
        };

        let mut policy = self.clone();
        let of_unions = policy.unions.iter_mut().filter_map(|union| union.value.matches.as_mut());
        for open in policy.grants.iter_mut().map(|it| &mut it.value.matches).chain(of_unions) {
            if is_open(open) && open.labels_fit(&labels) {
                open.namespace_labels.clear();
                open.namespace = [pod.namespace.clone()].into();
            }
        }
        Settled { policy: Cow::Owned(policy), unknown: None }
    }

    /// What it allows `identity` on `host` now.
    pub fn allowance_on(&self, host: &dyn Host, identity: &Identity) -> Allowance {
        self.for_labels(identity, host).policy.allowance_for(identity, host.now())
    }
}

impl Match {
    fn labels_fit(&self, labels: &Labels) -> bool {
        self.namespace_labels.iter().all(|(key, patterns)| {
            labels.get(key).is_some_and(|value| patterns.iter().any(|it| fits(it, value)))
        })
    }
}

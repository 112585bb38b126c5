//! Finds the few grants that could fit a workload, so that many grants and many workloads take
//! the sum of their times and not the product.

use std::collections::{BTreeMap, BTreeSet};

use mountwarden_policy::{Grant, Sourced};

use crate::names;

/// By what a pattern has before its first `*`.
type ByStart<'a, T> = BTreeMap<&'a str, T>;

pub struct GrantIndex<'a> {
    grants: &'a [Sourced<Grant>],
    /// Places in `grants`, by namespace and then by pod.
    places: ByStart<'a, ByStart<'a, Vec<usize>>>,
}

impl<'a> GrantIndex<'a> {
    pub fn of(grants: &'a [Sourced<Grant>]) -> Self {
        let start = |pattern: &'a str| pattern.split('*').next().unwrap_or_default();
        let mut places = ByStart::<ByStart<Vec<usize>>>::new();
        for (place, Sourced { value: Grant { matches, .. }, .. }) in grants.iter().enumerate() {
            for namespace in matches.namespace_patterns() {
                let by_pod = places.entry(start(namespace)).or_default();
                let pods = matches.pod.iter().map(|pattern| start(pattern));
                let pods = pods.chain(matches.pod.is_empty().then_some(""));
                pods.for_each(|pod| by_pod.entry(pod).or_default().push(place));
            }
        }
        Self { grants, places }
    }

    /// In the policy's order, all that fit one of these pods or may by luck, and some that do not.
    pub fn near(&self, namespace: &str, pods: &[String]) -> Vec<&'a Sourced<Grant>> {
        let mut found = BTreeSet::new();
        for by_pod in before(&self.places, namespace) {
            for pod in pods {
                let known = names::known_start(pod);
                found.extend(before(by_pod, known).flatten());
                // What Kubernetes draws may be what a pattern spells out.
                let longer = by_pod
                    .range(known..)
                    .take_while(|(start, _)| known.len() < pod.len() && start.starts_with(known));
                found.extend(longer.flat_map(|(_, places)| places));
            }
        }
        found.into_iter().map(|&place: &usize| &self.grants[place]).collect()
    }
}

/// The values of each key that `name` starts with.
fn before<'m, T>(map: &'m ByStart<T>, name: &str) -> impl Iterator<Item = &'m T> {
    (0..=name.len()).filter_map(move |length| map.get(name.get(..length)?))
}

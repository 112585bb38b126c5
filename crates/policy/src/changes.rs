//! The differences between two policies that can stop a pod, or stop guarding one.

use std::collections::BTreeMap;

use crate::{Grant, Mode, Policy, Sourced, quoted};

impl Policy {
    /// One sentence for each change of mode, and each grant that has gone.
    pub fn changes_since(&self, previous: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        let (old, Sourced { value: new, origin }) = (previous.mode.value, &self.mode);
        if old != *new {
            changes.push(format!("the mode has changed from {old} to {new} ({origin})"));
        }
        let mut unmatched = previous.grants_by_name();
        for (name, Sourced { value: grant, origin }) in self.grants_by_name() {
            let old = unmatched.remove(name).and_then(|old| old.value.allows.mode);
            if old != grant.allows.mode {
                let word = |mode: Option<Mode>| mode.map_or("none".into(), |mode| mode.to_string());
                let (name, old, new) = (quoted(name), word(old), word(grant.allows.mode));
                changes.push(format!(
                    "the mode of grant {name} has changed from {old} to {new} ({origin})"
                ));
            }
        }
        changes.extend(unmatched.into_iter().map(|(name, grant)| {
            format!("grant {} has gone from the policy (it was at {})", quoted(name), grant.origin)
        }));
        changes
    }

    fn grants_by_name(&self) -> BTreeMap<&str, &Sourced<Grant>> {
        self.grants.iter().map(|grant| (grant.value.name.as_str(), grant)).collect()
    }
}

use std::collections::BTreeSet;

use super::prelude::*;
use crate::{capabilities_of, capability};

pub const RULE: Definition = Definition {
    guards: "Capabilities beyond the engines' default 14, in any set, reach the node's kernel. The \
             restricted profile allows only NET_BIND_SERVICE.",
    instead: "Drop what the program does not use. FUSE needs no SYS_ADMIN: set the pod annotation \
              mountwarden/fuse and grant fuse = true.",
    grant: "capabilities = [\"NET_ADMIN\"]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Manifests])
        .unless(Privileged)
        .and_execs(|own, exec| !capabilities_of(exec).is_subset(&capabilities_of(own))),
    check: Check::Grantable(check),
};

/// Those that need no grant.
pub fn free(container: &Container, allowance: &Allowance) -> &'static [&'static str] {
    let is_windows = container.manifest().is_some_and(|manifest| manifest.windows);
    match allowance.is_restricted() && !is_windows {
        true => &["NET_BIND_SERVICE"],
        false => capability::ENGINE_DEFAULT,
    }
}

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let free = free(container, allowance);
    let extra: BTreeSet<&str> = container
        .capabilities
        .iter()
        .map(String::as_str)
        .filter(|name| !free.contains(name) && !allowance.covers_capability(name))
        .collect();
    if extra.is_empty() {
        return None;
    }
    let is_known = |name: &&str| capability::KNOWN.contains(name);
    let names = listed(extra.iter().map(|name| match is_known(name) {
        true => (*name).to_owned(),
        false if name.starts_with("CAP_") => format!("{} (write it without CAP_)", quoted(name)),
        false => format!("{} (no such capability)", quoted(name)),
    }));
    let hint = if extra.contains("SYS_ADMIN") { format!(" ({FUSE_HINT})") } else { String::new() };
    let has_defaults = container.manifest().is_some_and(|manifest| !manifest.drops_all);
    let cure = match has_defaults && free != capability::ENGINE_DEFAULT {
        true => "set capabilities.drop to [ALL]",
        false => "drop that",
    };
    let message = format!("it has {names}: {cure}{hint}, or ask for a grant of capabilities");
    let capabilities = extra.into_iter().filter(is_known).map(str::to_owned).collect();
    Some((message, Allowance { capabilities, ..Allowance::default() }))
}

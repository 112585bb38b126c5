use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Warning;
use super::prelude::*;
use crate::spec::Mount;
use crate::{Propagation, Rule, clean};

pub const RULE: Definition = Definition {
    guards: "A mount beneath a Bidirectional one is copied to the host, and the copies double at \
             each restart until the node dies. mountwarden warns, removes them when the container \
             ends, and refuses the start once 64 are stacked at one path.",
    instead: "Mount the inner volume outside the Bidirectional one, or leave it out if the outer \
              one already shows it. Unmount the stacked copies, or reboot the node.",
    grant: "",
    reach: Reach::up_to(Profile::Privileged, &[Specs, Announcements]),
    check: Check::Grantable(check),
};

const MAX_STACKED: usize = 64;

struct Nesting<'a> {
    inner: &'a Mount,
    outer: &'a Path,
    /// Where the copy lands on the host.
    host_path: PathBuf,
}

fn nestings<'a>(container: &'a Container) -> Vec<Nesting<'a>> {
    let shared =
        container.binds.iter().filter(|bind| bind.propagation == Propagation::Bidirectional);
    // Clean paths compare as bytes, which is much faster than by component.
    let shared: BTreeMap<_, _> = shared.map(|bind| (bind.destination.as_os_str(), bind)).collect();
    if shared.is_empty() {
        return Vec::new();
    }
    let nesting = |inner: &'a Mount| {
        let destination = clean(&inner.destination);
        let outer =
            destination.ancestors().skip(1).find_map(|above| shared.get(above.as_os_str()))?;
        let host_path = outer.source.join(destination.strip_prefix(&outer.destination).ok()?);
        Some(Nesting { inner, outer: &outer.destination, host_path })
    };
    container.spec.mounts.iter().filter_map(nesting).collect()
}

/// The warning for a mount that will leak, in a manifest too. No grant silences it.
pub fn leak_warning(container: &Container) -> Option<Warning> {
    let pairs = listed(nestings(container).iter().map(|Nesting { inner, outer, .. }| {
        format!("{} is beneath the Bidirectional {}", quoted(&inner.destination), quoted(outer))
    }));
    let message = format!("{pairs}, so each start copies it to the host: mount it elsewhere");
    (!pairs.is_empty()).then(|| Warning { rule: Some(Rule::MountLeak), ..message.into() })
}

fn check(container: &Container, _: &Allowance) -> Finding {
    let stacks =
        listed(nestings(container).iter().filter_map(|Nesting { inner, outer, host_path }| {
            let count = container.node()?.stacked_at(host_path);
            (count >= MAX_STACKED).then(|| {
                let (inner, outer, at) =
                    (quoted(&inner.destination), quoted(outer), quoted(host_path));
                format!(
                    "{inner} beneath the Bidirectional {outer} has {count} mounts stacked at {at}"
                )
            })
        }));
    (!stacks.is_empty()).then(|| {
        let message = format!("{stacks}, and a start would double them: unmount them on the node");
        (message, Allowance::default())
    })
}

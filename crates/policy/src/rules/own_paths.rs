use super::granted::{is_beneath_any, listed_log};
use super::prelude::*;
use crate::annotations::OWN_PATHS;
use crate::{Bind, HostPath, Rule, VolumeKind, own_paths};

pub const RULE: Definition = Definition {
    guards: "Whoever owns a volume's files can read and change them all, whatever their modes. \
             They outlive the pod, and may be another pod's too. An emptyDir needs no grant, and \
             a host path needs make_writable as well.",
    instead: "Set the pod's securityContext.fsGroup. For a host path, make_writable alone lets \
              the user write there.",
    grant: "own_volumes = true",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Announcements, Manifests]),
    check: Check::Grantable(check),
};

pub fn may_own(container: &Container, allowance: &Allowance, bind: &Bind) -> bool {
    allowance.lifts(Rule::OwnPaths) || lacks(container, allowance, bind) == Allowance::default()
}

fn lacks(container: &Container, allowance: &Allowance, bind: &Bind) -> Allowance {
    let is_hosts = !bind.host_names().is_empty()
        && !is_beneath_any(container, allowance.made_writable(), bind)
        && listed_log(container, allowance, bind) != Some(Ok(()))
        && !container.evidence().is_some_and(|evidence| evidence.is_claimed(bind));
    let path = container.path_to_grant(bind).to_string_lossy().into_owned();
    let open = is_hosts.then_some(HostPath { path, write: true, make_writable: true });
    Allowance {
        own_volumes: !allowance.own_volumes && bind.volume(VolumeKind::EmptyDir).is_none(),
        host_paths: open.into_iter().collect(),
        ..Allowance::default()
    }
}

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let (mut paths, mut needs) = (Vec::new(), Allowance::default());
    for (bind, _) in own_paths::asked(container) {
        let lacking = lacks(container, allowance, bind);
        paths.extend((lacking != Allowance::default()).then(|| quoted(&bind.destination)));
        needs.absorb(&lacking);
    }
    let cure = match (needs.own_volumes, needs.host_paths.is_empty()) {
        (false, true) => return None,
        (true, true) => "set fsGroup instead, or ask for a grant of own_volumes",
        (true, false) => "ask for a grant of own_volumes, and of make_writable for a host path",
        (false, false) => "a host path also needs a grant of make_writable",
    };
    Some((format!("it asks to own {} by {OWN_PATHS}: {cure}", listed(paths)), needs))
}

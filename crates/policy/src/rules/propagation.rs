use super::prelude::*;
use crate::Propagation;

pub const RULE: Definition = Definition {
    guards: "Bidirectional propagation lets a container change the node's mount table, so it also \
             needs a privileged container. A mount that propagates in is not read-only, so \
             recursive read-only allows no propagation.",
    instead: "A CSI volume is healed with no propagation. A sidecar's FUSE mount in an emptyDir \
              reaches the pod's other containers through the pod annotation mountwarden/fuse.",
    grant: "propagation = \"bidirectional\"",
    reach: Reach::up_to(Profile::Privileged, &[Specs, Announcements, Manifests]),
    check: Check::Grantable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let most = allowance.propagation.unwrap_or(Propagation::None);
    let (mut asked, mut needs) = (Vec::new(), Allowance::default());
    let mut is_curable = true;
    let mut judge = |what: &dyn Fn() -> String, mode: Propagation, recursive_read_only: bool| {
        // What no grant can cure comes first, so that nobody asks for one in vain.
        let fault = if mode == Propagation::Bidirectional && !container.privileged {
            is_curable = false;
            "without being privileged".to_owned()
        } else if mode > Propagation::None && recursive_read_only {
            is_curable = false;
            "together with recursive read-only".to_owned()
        } else if mode > most {
            needs.propagation = needs.propagation.max(Some(mode));
            format!("where the most allowed is {most}")
        } else {
            return false;
        };
        asked.push(format!("{mode} propagation on {} {fault}", what()));
        true
    };

    let mut worst_reported = Propagation::None;
    for mount in &container.spec.mounts {
        let mode = container.propagation(mount);
        // A new file system has no master to receive from; CRI-O marks /sys so all the same.
        let matters = mount.is_bind() || mode == Propagation::Bidirectional;
        if matters && judge(&|| quoted(&mount.destination), mode, mount.has_option("rro")) {
            worst_reported = worst_reported.max(mode);
        }
    }
    // Engines raise the root's mode to match a mount's, which need not be said twice.
    let root = container.spec.root_propagation();
    if root > worst_reported {
        judge(&|| "its root".into(), root, false);
    }

    (!asked.is_empty()).then(|| {
        let needs = if is_curable { needs } else { Allowance::default() };
        let grant = needs.propagation.map_or("", |_| ", or ask for a grant of propagation");
        let message = format!(
            "it asks for {}: lower its mountPropagation (CSI healing and a FUSE sidecar need \
             none){grant}",
            listed(asked)
        );
        (message, needs)
    })
}

use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};
use crate::text::{listed, quoted};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests and the restricted profile only. A volume such as nfs or iscsi has the \
                 node mount whatever server or disk the pod names.",
        instead: "Claim the storage with a PersistentVolumeClaim, or use a CSI volume.",
        grant: "waive = [\"volume-types\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Restricted,
        privileged: Privileged::StillApplies,
        manifest_only: true,
        announced: false,
        sandbox: false,
        pod_fields: true,
        exec: None,
        waivable: true,
    },
    check,
    warn: None,
};

/// Those that the restricted profile allows. A hostPath is for the rule `host-path` to judge.
pub const RESTRICTED_VOLUME_TYPES: &[&str] = &[
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "hostPath",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

fn check(container: &Container, _: &Allowance) -> Finding {
    let types = container.manifest?.volume_types.iter();
    let types =
        listed(types.filter(|it| !RESTRICTED_VOLUME_TYPES.contains(&it.as_str())).map(quoted));
    if types.is_empty() {
        return None;
    }
    Rule::VolumeTypes
        .waived(format!("it has a volume of type {types}: use a PersistentVolumeClaim"))
}

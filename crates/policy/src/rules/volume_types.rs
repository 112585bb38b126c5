use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Manifests and the restricted profile only. A volume such as nfs or iscsi has the node \
             mount whatever server or disk the pod names.",
    instead: "Claim the storage with a PersistentVolumeClaim, or use a CSI volume.",
    grant: "waive = [\"volume-types\"]",
    reach: Reach::up_to(Profile::Restricted, &[Manifests, PodFields]),
    check: Check::Waivable(check),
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

fn check(container: &Container, _: &Allowance) -> Option<String> {
    let types = container.manifest()?.volume_types.iter();
    let types =
        listed(types.filter(|it| !RESTRICTED_VOLUME_TYPES.contains(&it.as_str())).map(quoted));
    (!types.is_empty())
        .then(|| format!("it has a volume of type {types}: use a PersistentVolumeClaim"))
}

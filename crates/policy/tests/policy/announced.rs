//! What an engine announces to an NRI plugin never refuses a container that its whole spec admits.

use mountwarden_policy::Rule::*;
use serde_json::json;

use crate::fixture::*;

/// Without what NRI leaves out.
fn announced(mut case: Case) -> Case {
    case.spec["process"] = json!({});
    for key in ["maskedPaths", "readonlyPaths", "seccomp", "uidMappings", "sysctl"] {
        case.spec["linux"][key] = json!(null);
    }
    Case { announced: true, ..case }
}

#[test]
fn what_is_left_out_breaks_no_rule_under_any_profile() {
    for policy in ["", "[defaults]\nprofile = 'restricted'"] {
        Case::hardened().breaks(policy, &[]);
        announced(Case::hardened()).breaks(policy, &[]);
    }
    let sharing_sys = || {
        Case::pod()
            .user_namespace(65536)
            .without_namespace("network")
            .bind("/sys", "/sys", "rbind,ro")
    };
    sharing_sys().breaks("", &[HostNamespaces]);
    announced(sharing_sys()).breaks("", &[HostNamespaces]);
}

#[test]
fn one_mark_of_privilege_is_not_refused_and_lets_it_have_what_only_privilege_may() {
    let every_device = json!({"allow": true, "access": "rwm"});
    let with_both = Case::pod().writable_sys().push("/linux/resources/devices", every_device);
    announced(with_both).breaks("", &[Privileged]);

    let grant = "[[grant]]\nname = 'g'\nmatch.namespace = '*'\npropagation = 'bidirectional'\n\
                 host_paths = [{ path = '/srv', write = true }]";
    let sharing = |case: Case| announced(case.bind("/srv", "/x", "rbind,rshared"));
    sharing(Case::pod().writable_sys()).breaks(grant, &[]);
    sharing(Case::pod()).breaks(grant, &[Propagation]);
}

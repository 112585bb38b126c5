//! The checks of what a pod asks for in place of a root init container.

use mountwarden_policy::annotations::{DEVICES, MAX_CHARS, OWN_PATHS, SYSCTLS};
use mountwarden_policy::manifest::ALWAYS_READ_ONLY;
use mountwarden_policy::sysctl::{MAX_DIGITS, NAMESPACED, NODE_LIMITS};
use mountwarden_policy::{HostNamespace, Rule, SAFE_SYSCTLS};

use crate::Variable;
use crate::check::{Check, effective};
use crate::grants::{LIMIT_PREFIX, OWN_VOLUMES};
use crate::paths::{clean, comes_with_host_ipc, fits, host_path};
use crate::syntax::{string, strings};

pub fn devices() -> Check {
    let advice = "remove that, or ask for a grant of devices";
    Check::new(Rule::Devices, &format!("the annotation {DEVICES} asks for"), advice)
        .container(
            "variables.devices.map(e, e[0] in [dyn(''), c.name] && e[1].startsWith('/dev/'), e[1])",
        )
        .allowed_where(fits("devices"))
}

pub fn own_paths() -> Vec<Check> {
    let mounts = |condition: &str, shown: &str| {
        format!(
            "size(variables.ownPaths) == 0 ? [] : c.?volumeMounts.orValue([]).map(m, \
             !m.?readOnly.orValue(false) && {condition} && \
             !(m.name in variables.hostVolumeNames && {}) && \
             [{}].exists(path, [c.name, dyn(path)] in variables.ownPaths || \
             ['', path] in variables.ownPaths && {}.orValue(1) != 0), {shown})",
            comes_with_host_ipc(),
            clean("m.mountPath"),
            effective("runAsUser"),
        )
    };
    let check = |what, advice| {
        Check::new(Rule::OwnPaths, &format!("the annotation {OWN_PATHS} names {what}"), advice)
    };
    vec![
        check("the volume on", "set fsGroup instead, or ask for a grant of own_volumes")
            .container(mounts("!(m.name in variables.freeVolumeNames)", "m.mountPath"))
            .allowed_by(&[OWN_VOLUMES]),
        check("the hostPath", "ask for a grant of make_writable")
            .container(mounts("m.name in variables.hostVolumeNames", &host_path()))
            .allowed_where(fits("owns")),
    ]
}

pub fn sysctls() -> Vec<Check> {
    let is_limit = format!("e[0] in {}", strings(NODE_LIMITS));
    let is_own = NAMESPACED.map(|(kind, starts)| {
        let field = if kind == HostNamespace::Network { "hostNetwork" } else { "hostIPC" };
        format!(
            "{}.exists(start, e[0].startsWith(start)) && !('{field}' in variables.hostNamespaces)",
            strings(starts)
        )
    });
    let is_own = format!("({})", is_own.join(" || "));
    let check = |verb, advice, condition: String, shown| {
        let asks = format!("variables.sysctls.map(e, {condition}, {shown})");
        Check::new(Rule::Sysctls, &format!("the annotation {SYSCTLS} {verb}"), advice)
            .pod(asks.clone())
            .container(asks)
    };
    let most = format!("({} + x.split('=')[0])", string(LIMIT_PREFIX));
    vec![
        check(
            "sets",
            "remove that, or ask for a grant of sysctls",
            format!("!({is_limit}) && {is_own} && !(e[0] in {})", strings(SAFE_SYSCTLS)),
            "e[0]",
        )
        .allowed_where("has(g.sysctls) && x.matches(g.sysctls[0])"),
        check("raises", "ask for a grant of node_sysctls", is_limit.clone(), "e.join('=')")
            .allowed_where(format!("{most} in g && int(x.split('=')[1]) <= int(g[{most}][0])")),
        check(
            "names the node's own",
            "remove that, since no grant allows it",
            format!("!({is_limit}) && !{is_own}"),
            "e[0]",
        ),
    ]
}

/// An annotation's entries that are well formed, each as a list of its two halves.
pub fn variables() -> Vec<Variable> {
    let entries = |key: &str, rest: &str| {
        format!(
            "dyn([variables.annotations[?{}].orValue('').trim()]\
             .map(text, text == '' || size(text) > {MAX_CHARS} ? [] :\n  \
             text.split(',').map(e, e.trim()){rest})[0])",
            string(key)
        )
    };
    let placed = format!(
        ".map(e, e.startsWith('/') ? ['', e] : e.split(':', 2).map(half, half.trim()))\n  \
         .map(e, size(e) == 2 && e[1].startsWith('/') && !(e[1] + '/').contains('/../'), [e[0], {}])",
        clean("e[1]")
    );
    let settings = format!(
        ".map(e, e.split('=', 2).map(half, half.trim()))\n  \
         .map(e, size(e) == 2, [e[0].replace('/', '.'), e[1]])\n  \
         .filter(e, e[0].matches('^[A-Za-z0-9_-]+([.][A-Za-z0-9_-]+)*$') &&\n  \
         e[1].matches(e[0] in {} ? '^[0-9]{{1,{MAX_DIGITS}}}$' : '^[ -~]+$'))",
        strings(NODE_LIMITS)
    );
    let is_free = ["emptyDir"].iter().chain(&ALWAYS_READ_ONLY).map(|kind| format!("has(v.{kind})"));
    vec![
        Variable::new("devices", entries(DEVICES, &placed)),
        Variable::new("ownPaths", entries(OWN_PATHS, &placed)),
        Variable::new("sysctls", entries(SYSCTLS, &settings)),
        // Those that need no grant, or that nothing is done to.
        Variable::new(
            "freeVolumeNames",
            format!(
                "dyn(variables.spec.?volumes.orValue([]).map(v, {} || \
                 v.?persistentVolumeClaim.?readOnly.orValue(false), v.name))",
                Vec::from_iter(is_free).join(" || ")
            ),
        ),
    ]
}

//! Each rule, as CEL.

use mountwarden_policy::manifest::SELINUX_TYPES;
use mountwarden_policy::{
    HostNamespace, Keyword, Policy, Propagation, RESTRICTED_VOLUME_TYPES, Rule, SAFE_SYSCTLS,
    Scope, annotations, capability,
};

use crate::check::{CONTAINER, Check, IS_PRIVILEGED, POD, effective};
use crate::grants::FUSE;
use crate::paths::{comes_with_host_ipc, fits, host_path, unlinked};
use crate::syntax::{string, strings, with};
use crate::{Variable, supplies};

const ADDED: &str = "c.?securityContext.?capabilities.?add.orValue([])";
const HOST_NETWORK: &str = "variables.spec.?hostNetwork.orValue(false)";
const USER_NAMESPACE: &str = "!variables.spec.?hostUsers.orValue(true)";
const CONFINING: &str = "['RuntimeDefault', 'Localhost']";

fn when(condition: impl AsRef<str>) -> String {
    format!("{} ? [''] : []", condition.as_ref())
}

/// The rules that a manifest can break under the policy's defaults. Grants only loosen those.
pub fn rules_of(policy: &Policy) -> impl Iterator<Item = Rule> {
    let applies = |rule: &Rule| policy.profile.value <= rule.definition().reach.loosest_profile;
    Rule::in_scope(Scope::Manifests).into_iter().filter(applies)
}

pub fn of_policy(policy: &Policy) -> Vec<Check> {
    let checks = rules_of(policy).flat_map(|rule| of_rule(rule, policy));
    checks.filter(|check| policy.profile.value <= check.loosest_profile).collect()
}

fn of_rule(rule: Rule, policy: &Policy) -> Vec<Check> {
    let check = |field, advice| Check::new(rule, field, advice);
    let network = HostNamespace::Network.word();
    vec![match rule {
        Rule::Privileged => check(
            "securityContext.privileged is true",
            "ask only for the capabilities that it uses (FUSE needs only the pod annotation \
             mountwarden/fuse and a fuse grant), or for a grant of privileged",
        )
        .container(when(IS_PRIVILEGED)),
        Rule::HostProcess => check(
            "securityContext.windowsOptions.hostProcess is true",
            "run it as an ordinary container, or ask for a grant of privileged",
        )
        .pod(when(format!("{POD}.?windowsOptions.?hostProcess.orValue(false)")))
        .container(when(format!("{}.orValue(false)", effective("windowsOptions.?hostProcess")))),
        Rule::Capabilities => return capabilities(),
        Rule::AddedCapabilities => check(
            "securityContext.capabilities.add has",
            "remove that, since a container has it by default, or ask for a grant of capabilities",
        )
        .container(format!(
            "{ADDED}.filter(name, name.upperAscii() in {} && \
             (name != name.upperAscii() || name == 'NET_RAW'))",
            strings(capability::ENGINE_DEFAULT)
        ))
        .allowed_by(&[capability::ALL])
        .allowed_where(
            "x.upperAscii() in g.allows || x.upperAscii() == 'NET_RAW' && 'NET_ADMIN' in g.allows",
        )
        .superseded_under_restricted(policy, "x.upperAscii() != 'NET_BIND_SERVICE'"),
        Rule::HostNamespaces => {
            check("spec sets", "use the pod's own namespace, or ask for a grant of host_namespaces")
                .pod("variables.hostNamespaces")
                .container("variables.hostNamespaces")
                .allowed_where("x.substring(size('host')).lowerAscii() in g.allows")
        }
        Rule::HostPorts => {
            check("ports has the hostPort", "use a Service, or ask to waive host-ports")
                .container(format!(
                    "!has(c.ports) || {HOST_NETWORK} ? [] : \
                 c.ports.map(port, port.?hostPort.orValue(0) != 0, string(port.hostPort))"
                ))
                .allowed_by(&[network])
        }
        Rule::ProbeHost => {
            check("host is set in", "remove it to reach the pod itself, or ask to waive probe-host")
                .container(probe_hosts())
                .allowed_by(&[network])
        }
        Rule::HostPath => return host_paths(),
        Rule::UnmaskedProc => {
            let unmasked = format!("{CONTAINER}.?procMount.orValue('Default') != 'Default'");
            let field = "securityContext.procMount is not Default";
            return vec![
                check(field, "keep the default, or set hostUsers: false")
                    .container(when(format!("{unmasked} && !({USER_NAMESPACE})"))),
                check(field, "keep the default, or ask to waive unmasked-proc")
                    .only_restricted()
                    .container(when(format!("{unmasked} && {USER_NAMESPACE}"))),
            ];
        }
        Rule::Devices => supplies::devices(),
        Rule::OwnPaths => return supplies::own_paths(),
        Rule::Sysctls => {
            let in_field = check(
                "spec.securityContext.sysctls sets",
                "keep to Kubernetes' safe sysctls, or ask for a grant of sysctls",
            )
            .pod(format!(
                "{POD}.?sysctls.orValue([]).map(sysctl, !(sysctl.name in {}), sysctl.name)",
                strings(SAFE_SYSCTLS)
            ))
            .allowed_where("has(g.sysctls) && x.replace('/', '.').matches(g.sysctls[0])");
            return [in_field].into_iter().chain(supplies::sysctls()).collect();
        }
        Rule::SecurityModule => return security_modules(),
        Rule::UnconfinedSeccomp => check(
            "securityContext.seccompProfile is Unconfined",
            "use RuntimeDefault or a Localhost profile, or ask to waive unconfined-seccomp",
        )
        .pod(when(is_unconfined(format!("{POD}.?seccompProfile.?type"))))
        .container(when(is_unconfined(effective("seccompProfile.?type"))))
        .allowed_by(&[Rule::Seccomp.word(), Rule::SecurityModule.word()])
        .superseded_under_restricted(policy, "has(s.container.name)"),
        Rule::Propagation => return propagation(policy.propagation.value),
        Rule::Fuse => check(
            "the annotation mountwarden/fuse asks for FUSE",
            "remove it, or ask for a grant of fuse",
        )
        .container(when("'*' in variables.fuse || c.name in variables.fuse"))
        .allowed_by(&[FUSE]),
        Rule::VolumeTypes => check(
            "spec.volumes names its storage directly in",
            "use a persistentVolumeClaim, or ask to waive volume-types",
        )
        .pod(format!("variables.spec.?volumes.orValue([]).map(v, {}, v.name)", unusual_volume())),
        Rule::RunAsRoot => {
            let root = |user, non_root| {
                when(format!("({user}.orValue(1) == 0 || !{non_root}) && !({USER_NAMESPACE})"))
            };
            check(
                "securityContext.runAsUser is 0, or runAsNonRoot is not true",
                "set runAsNonRoot: true with another user, or hostUsers: false",
            )
            .pod(root(format!("{POD}.?runAsUser"), format!("{POD}.?runAsNonRoot.orValue(true)")))
            .container(root(effective("runAsUser"), effective("runAsNonRoot") + ".orValue(false)"))
        }
        Rule::PrivilegeEscalation => {
            check("securityContext.allowPrivilegeEscalation is not false", "set it to false")
                .container(when(format!(
                    "{CONTAINER}.?allowPrivilegeEscalation.orValue(true) && !variables.windows"
                )))
        }
        Rule::Seccomp => {
            let kind = effective("seccompProfile.?type");
            let lacks = format!("!({kind}.orValue('') in {CONFINING}) && !variables.windows");
            check("securityContext.seccompProfile names no profile", "set it to RuntimeDefault")
                .container(when(lacks))
        }
        Rule::Restore | Rule::MountLeak => unreachable!("only a node sees {rule}"),
    }]
}

fn is_unconfined(profile_type: String) -> String {
    format!("!({profile_type}.orValue('Localhost') in {CONFINING})")
}

fn capabilities() -> Vec<Check> {
    let (default, beyond) = capability::KNOWN.split_at(capability::ENGINE_DEFAULT.len());
    let droppable = strings(default.iter().filter(|name| **name != "NET_BIND_SERVICE"));
    let (default, beyond) = (strings(default), strings(beyond));
    let added = |body: String| {
        let body = with("added", &format!("{ADDED}.map(name, name.upperAscii())"), &body);
        format!("size({ADDED}) == 0 ? [] : {body}")
    };
    let check = |field, advice, asks: String| {
        Check::new(Rule::Capabilities, field, advice)
            .container(asks)
            .allowed_by(&[capability::ALL])
            .allowed_where("x in g.allows")
    };
    vec![
        check(
            "securityContext.capabilities.add has",
            "drop that, or ask for a grant of capabilities",
            added(format!(
                "('ALL' in added ? {beyond} : []) + \
                 added.filter(name, name != 'ALL' && !(name in {default}))"
            )),
        ),
        check(
            "securityContext.capabilities leaves it",
            "drop ALL and add no more than NET_BIND_SERVICE, or ask for a grant of capabilities",
            format!(
                "variables.windows ? [] : \
                 !('ALL' in {CONTAINER}.?capabilities.?drop.orValue([])) ? {droppable} : {}",
                added(format!("{droppable}.filter(name, name in added || 'ALL' in added)"))
            ),
        )
        .only_restricted(),
    ]
}

/// Each field that holds a handler, and whether that names a host.
pub fn probes_with_a_host() -> [(&'static str, String); 5] {
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"]
        .map(|field| {
            let (top, handler) =
                (field.split('.').next().unwrap_or(field), field.replace('.', ".?"));
            let hosts = ["httpGet", "tcpSocket"]
                .map(|kind| format!("c.{handler}.?{kind}.?host.hasValue()"));
            (field, format!("has(c.{top}) && ({})", hosts.join(" || ")))
        })
}

fn probe_hosts() -> String {
    let each =
        probes_with_a_host().map(|(field, has_host)| format!("({has_host} ? ['{field}'] : [])"));
    format!("{HOST_NETWORK} ? [] : {}", each.join(" + "))
}

/// Whether the volume `v` is of a type that the rule `volume-types` refuses.
pub fn unusual_volume() -> String {
    let usual = RESTRICTED_VOLUME_TYPES.iter();
    format!("!({})", Vec::from_iter(usual.map(|kind| format!("has(v.{kind})"))).join(" || "))
}

fn host_paths() -> Vec<Check> {
    let (path, comes_with_host_ipc) = (host_path(), comes_with_host_ipc());
    let mounts = |read_only: bool| {
        format!(
            "size(variables.hostVolumes) == 0 ? [] : c.?volumeMounts.orValue([]).map(m, \
             m.?readOnly.orValue(false) == {read_only} && m.name in variables.hostVolumeNames && \
             !({comes_with_host_ipc}), {path})"
        )
    };
    let check = |field| {
        let advice = "use an emptyDir or a persistent volume, or ask for a grant of host_paths";
        Check::new(Rule::HostPath, field, advice)
    };
    let readable = format!("{} || {}", fits("reads"), fits("writes"));
    let unmounted = format!(
        "variables.hostVolumes.map(v, !(v.name in variables.mountedNames), {})",
        unlinked("v.hostPath.path")
    );
    vec![
        check("spec.volumes has the hostPath").pod(unmounted).allowed_where(&readable),
        check("volumeMounts reads the hostPath").container(mounts(true)).allowed_where(readable),
        check("volumeMounts writes the hostPath")
            .container(mounts(false))
            .allowed_where(fits("writes")),
    ]
}

fn security_modules() -> Vec<Check> {
    let check = |field| {
        let advice = "keep the engine's default, or ask to waive security-module";
        Check::new(Rule::SecurityModule, field, advice)
    };
    let selinux = |options: String| {
        when(format!(
            "{options}.optMap(label, has(label.user) || has(label.role) || \
             has(label.type) && !(label.type in {})).orValue(false)",
            strings(SELINUX_TYPES)
        ))
    };
    let unconfined = |context| is_unconfined(format!("{context}.?appArmorProfile.?type"));
    let annotation =
        "variables.annotations[?('container.apparmor.security.beta.kubernetes.io/' + c.name)]";
    let apparmor = format!(
        "{} || {annotation}.optMap(name, \
         !(name in ['', 'runtime/default'] || name.startsWith('localhost/')))\
         .orValue({} && !{CONTAINER}.?appArmorProfile.hasValue())",
        unconfined(CONTAINER),
        unconfined(POD)
    );
    vec![
        check(
            "securityContext.seLinuxOptions sets a user, a role or a type that is no container's",
        )
        .pod(selinux(format!("{POD}.?seLinuxOptions")))
        .container(selinux(effective("seLinuxOptions"))),
        check("securityContext.appArmorProfile, or its annotation, is Unconfined")
            .pod(when(unconfined(POD)))
            .container(when(apparmor)),
    ]
}

/// A check for each mode past `most`. What no grant can cure, the API server refuses itself.
fn propagation(most: Propagation) -> Vec<Check> {
    let advice = "lower it (CSI healing and a FUSE sidecar need none), or ask for a grant of \
                  propagation";
    let check = |(mode, name): (Propagation, &str)| {
        let wide_enough = Propagation::ALL.iter().filter(|&&it| it >= mode).map(|it| it.word());
        Check::new(Rule::Propagation, &format!("mountPropagation is {name} on"), advice)
            .container(format!(
                "!has(c.volumeMounts) ? [] : c.volumeMounts.map(m, \
                 has(m.mountPropagation) && m.mountPropagation == '{name}', m.mountPath)"
            ))
            .allowed_by(&Vec::from_iter(wide_enough))
    };
    let modes = [
        (Propagation::HostToContainer, "HostToContainer"),
        (Propagation::Bidirectional, "Bidirectional"),
    ];
    modes.into_iter().filter(|&(mode, _)| mode > most).map(check).collect()
}

/// What the checks work out once for a pod.
///
/// CEL charges `in` by a list's length only where it knows that it has a list. So these are `dyn`.
pub fn variables() -> Vec<Variable> {
    let space = string(r"[\s\v\x{85}\p{Z}]*");
    let fuse = string(annotations::FUSE);
    vec![
        Variable::new("windows", "variables.spec.?os.?name.orValue('') == 'windows'"),
        Variable::new(
            "hostNamespaces",
            "['hostNetwork', 'hostPID', 'hostIPC'].filter(key, variables.spec[?key].orValue(false))",
        ),
        Variable::new(
            "hostVolumes",
            "variables.spec.?volumes.orValue([]).filter(v, has(v.hostPath))",
        ),
        Variable::new("hostVolumeNames", "dyn(variables.hostVolumes.map(v, v.name))"),
        Variable::new(
            "mountedNames",
            "dyn(variables.containers.map(c, c.?volumeMounts.orValue([]).map(m, m.name).join(' '))\
             .join(' ').split(' '))",
        ),
        // With no loop, since an annotation can hold 100,000 names.
        Variable::new(
            "fuse",
            format!(
                "dyn(!({fuse} in variables.annotations) ? [] :\n  \
                 (',' + variables.annotations[{fuse}].replace(',', ',,') + ',')\n  \
                 .findAll(',' + {space} + '[a-z0-9*-]+' + {space} + ',').join().findAll('[a-z0-9*-]+'))"
            ),
        ),
    ]
}

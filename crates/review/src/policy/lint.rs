//! `mountwarden policy lint`.

use std::path::Path;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome, Tone, paint};
use mountwarden_policy::language::BUILTIN_NAME;
use mountwarden_policy::sysctl::NODE_LIMITS;
use mountwarden_policy::{
    Allowance, Grant, Host, HostNamespace, HostPath, Mode, NAME_LABEL, NAMESPACE_PLACEHOLDER,
    Policy, Problem, Propagation, beneath, capability, clean, listed, names, quoted, timestamp,
};
use mountwarden_policy::{Engine, Settings};
use serde_json::json;

use super::Choice;
use crate::machine::Machine;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// The same as --policy
    #[arg(conflicts_with = "policy")]
    path: Option<std::path::PathBuf>,
    /// Exit 1 on a warning
    #[arg(long)]
    strict: bool,
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
}

/// Even read-only, each shows a socket or credentials that lead to root on the node.
#[rustfmt::skip]
const OPEN_TO_READERS: &[&str] = &[
    "/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock",
    "/run/docker.sock", "/run/podman/podman.sock", "/run/dbus/system_bus_socket",
    "/run/systemd/private", "/var/lib/kubelet/pods", "/var/lib/kubelet/pki", "/etc/kubernetes/pki",
    "/root/.ssh", "/run/nri/nri.sock", "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
];
/// Root runs or obeys what is in these.
#[rustfmt::skip]
const OPEN_TO_WRITERS: &[&str] = &[
    "/etc/mountwarden", "/var/lib/mountwarden", "/run/mountwarden", "/opt/mountwarden",
    "/etc/kubernetes/manifests", "/etc/containerd", "/etc/cdi", "/run/cdi", "/etc/systemd",
    "/etc/cron.d", "/opt/cni/bin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/lib",
    "/proc/sys", "/sys/kernel", "/sys/fs/cgroup", "/boot", "/opt/nri/plugins", "/etc/k0s",
];
/// Each reads or writes the node's memory, a disk or its console, or stops it. With one of its kind.
#[rustfmt::skip]
const OPENING_DEVICES: &[(&str, &str)] = &[
    ("/dev/mem", "/dev/mem"), ("/dev/kmem", "/dev/kmem"), ("/dev/port", "/dev/port"),
    ("/dev/cpu/*/msr", "/dev/cpu/0/msr"), ("/dev/snapshot", "/dev/snapshot"),
    ("/dev/char/*", "/dev/char/1:1"), ("/dev/block/*", "/dev/block/8:0"),
    ("/dev/sd*", "/dev/sda"), ("/dev/vd*", "/dev/vda"), ("/dev/xvd*", "/dev/xvda"),
    ("/dev/nvme*", "/dev/nvme0"), ("/dev/ng*n*", "/dev/ng0n1"), ("/dev/mmcblk*", "/dev/mmcblk0"),
    ("/dev/md*", "/dev/md0"), ("/dev/dm-*", "/dev/dm-0"), ("/dev/mapper/*", "/dev/mapper/control"),
    ("/dev/disk/*/*", "/dev/disk/by-id/a"), ("/dev/loop*", "/dev/loop-control"),
    ("/dev/sg*", "/dev/sg0"), ("/dev/bsg/*", "/dev/bsg/0:0:0:0"), ("/dev/mtd*", "/dev/mtd0"),
    ("/dev/ipmi*", "/dev/ipmi0"), ("/dev/watchdog*", "/dev/watchdog"),
    ("/dev/console", "/dev/console"), ("/dev/tty0", "/dev/tty0"), ("/dev/tty1", "/dev/tty1"),
    ("/dev/vcs*", "/dev/vcs1"), ("/dev/uinput", "/dev/uinput"), ("/dev/uhid", "/dev/uhid"),
];
const OPENING_CAPABILITIES: &[&str] = &[
    capability::ALL,
    "SYS_ADMIN",
    "SYS_MODULE",
    "SYS_RAWIO",
    "SYS_BOOT",
    "DAC_READ_SEARCH",
    "BPF",
];

impl Args {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        let choice = Choice { policy: self.path.or(self.policy.policy) };
        let settings = choice.own_settings(machine);
        let under_selinux =
            match settings.clone().unwrap_or_else(|| Ok(machine.settings_in_force().0)) {
                Ok(Settings { selinux: true, engine, .. }) => {
                    engine.map_or_else(|| machine.engines(), |named| vec![named])
                }
                _ => Vec::new(),
            };
        let (mut errors, warnings) = match choice.compile(machine) {
            Err(errors) => (errors, Vec::new()),
            Ok(compiled) => (
                Vec::new(),
                [compiled.warnings, review(machine, &compiled.policy, &under_selinux)].concat(),
            ),
        };
        errors.extend(settings.and_then(Result::err));
        for (level, tone, problems) in
            [("error", Tone::Bad, &errors), ("warning", Tone::Caution, &warnings)]
        {
            for problem @ Problem { origin, message } in problems {
                if self.json {
                    output::json_line(
                        &json!({"level": level, "file": origin.file, "line": origin.line, "message": message}),
                    )?;
                } else {
                    output::line(format!("{}: {problem}", paint(tone, level)))?;
                }
            }
        }
        Ok(match (errors.is_empty(), warnings.is_empty()) {
            (false, _) => Outcome::BadInput,
            (true, false) if self.strict => Outcome::Findings,
            (true, true) if !self.json => {
                output::line("The policy is valid.").map(|()| Outcome::Fine)?
            }
            _ => Outcome::Fine,
        })
    }
}

fn review(machine: &dyn Machine, policy: &Policy, under_selinux: &[Engine]) -> Vec<Problem> {
    let host = machine.facts();
    let prefix = machine.prefix();
    let prefix = prefix.to_string_lossy();
    let own = policy.grants.iter().filter(|grant| grant.origin.file != BUILTIN_NAME);
    own.flat_map(|sourced| {
        let losses = under_selinux.iter().filter_map(|&it| sourced.value.allows.label_loss(it));
        let losses = losses.filter(|_| !sourced.value.has_expired(host.now()));
        let mut all = remarks(&sourced.value, policy, &*host, &prefix);
        all.extend(losses);
        all.into_iter().map(|remark| Problem {
            origin: sourced.origin.clone(),
            message: format!("grant {} {remark}", quoted(&sourced.value.name)),
        })
    })
    .chain(narrowed_builtin_unions(policy))
    .collect()
}

/// A union replaces the built-in one at its path even where its match is narrower.
fn narrowed_builtin_unions(policy: &Policy) -> Vec<Problem> {
    if policy.grants.iter().all(|grant| grant.origin.file != BUILTIN_NAME) {
        return Vec::new();
    }
    let narrowed = |path: &Path| {
        let at_path = || policy.unions.iter().filter(|union| union.value.path == path);
        let first = at_path().next().filter(|_| at_path().all(|u| u.value.matches.is_some()))?;
        let message = format!(
            "the union on {} replaces the built-in one, so pods outside its match get none; \
             add one without a match to keep theirs",
            quoted(path)
        );
        Some(Problem { origin: first.origin.clone(), message })
    };
    Policy::builtin().unions.iter().filter_map(|union| narrowed(&union.value.path)).collect()
}

fn remarks(grant: &Grant, policy: &Policy, host: &dyn Host, prefix: &str) -> Vec<String> {
    let Grant { matches, allows, .. } = grant;
    if let Some(expires) = grant.expires.filter(|_| grant.has_expired(host.now())) {
        return vec![format!("expired at {}, and is ignored", timestamp(expires))];
    }
    let mut remarks = Vec::new();
    let is_in_label = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '*');
    for pattern in matches.namespace.iter().filter(|pattern| !pattern.chars().all(is_in_label)) {
        remarks.push(format!(
            "names {}, which fits no namespace: they have only a-z, 0-9 and -",
            quoted(pattern)
        ));
    }
    let is_outright = allows.privileged || allows.is_unrestricted();
    let openings = openings(allows, host, prefix);
    if !is_outright && !openings.is_empty() && !matches.standalone {
        remarks.push(format!("is as good as privileged, through {}", listed(&openings)));
    }
    let narrows =
        !(matches.pod.is_empty() && matches.container.is_empty() && matches.image.is_empty());
    let is_per_namespace = *allows
        == Allowance { host_paths: allows.host_paths.clone(), ..Allowance::default() }
        && allows.host_paths.iter().all(|open| open.path.contains(NAMESPACE_PLACEHOLDER));
    if !matches.namespace_labels.is_empty() {
        let labels =
            listed(matches.namespace_labels.keys().filter(|it| *it != NAME_LABEL).map(quoted));
        remarks.extend((!labels.is_empty()).then(|| {
            format!("can be claimed by whoever can make or label a namespace, through {labels}")
        }));
    } else if let Some(pattern) = matches.namespace.iter().find(|pattern| pattern.starts_with('*'))
    {
        if !is_per_namespace {
            let why = if narrows {
                ", since tenants choose their own pod, container and image names"
            } else {
                ""
            };
            remarks.push(format!("is open to every namespace that fits {}{why}", quoted(pattern)));
        }
    } else if narrows && (is_outright || !openings.is_empty()) {
        remarks.push(format!(
            "gives root on the node to all who can make a pod in {}: they choose its pod, container and image names",
            listed(matches.namespace.iter().map(quoted))
        ));
    }
    if allows.propagation == Some(Propagation::Bidirectional) && !is_outright {
        remarks.push(
            "allows bidirectional propagation, which also needs a grant of privileged".into(),
        );
    }
    if allows.profile.is_some_and(|profile| profile < policy.profile.value)
        || allows.propagation.is_some_and(|mode| mode < policy.propagation.value)
        || allows.mode.is_some_and(|mode| mode < policy.mode.value)
    {
        remarks.push(
            "sets something tighter than [defaults], to no effect: grants only loosen".into(),
        );
    } else if *allows == Allowance::default() {
        remarks.push("allows nothing".into());
    }
    for name in allows.sysctls.iter().filter(|name| NODE_LIMITS.contains(&name.as_str())) {
        remarks.push(format!("has {name} in sysctls, where the node's limits need node_sysctls"));
    }
    for HostPath { path, make_writable, .. } in &allows.host_paths {
        if *make_writable && host.resolve(path.as_ref()).is_file() {
            remarks.push(format!(
                "names {}, a file here, where make_writable = true is for directories; list it in \
                 the grant's own make_writable",
                quoted(path)
            ));
        }
        let (real, followed) =
            (host.resolve(path.as_ref()), clean(host.follow_system_links(path.as_ref())));
        if real != followed {
            remarks.push(format!(
                "names {}, a symlink here that grants do not follow; name {}",
                quoted(path),
                quoted(real)
            ));
        }
    }
    remarks
}

/// The parts of a grant that lead to root on the node without saying so.
fn openings(allows: &Allowance, host: &dyn Host, prefix: &str) -> Vec<String> {
    let opens = |open: &&HostPath| {
        let followed = host.follow_system_links(open.path.as_ref());
        let reaches = |target: &&str| {
            [Path::new(&open.path), &followed]
                .iter()
                .any(|granted| beneath(granted, target.as_ref()).is_some())
        };
        let is_inside = |target: &&str| followed.starts_with(target);
        OPEN_TO_READERS.iter().any(reaches)
            || open.write
                && OPEN_TO_WRITERS
                    .iter()
                    .chain([&prefix])
                    .any(|target| reaches(target) || is_inside(target))
    };
    let traces_host = allows.capabilities.contains("SYS_PTRACE")
        && allows.host_namespaces.contains(&HostNamespace::Pid);
    let opens_node = |device: &&String| {
        let device = Path::new(device);
        // An enclave's device, whose name only looks like a SCSI one's.
        !names("/dev/sgx*".as_ref(), device)
            && OPENING_DEVICES
                .iter()
                .any(|(kind, one)| names(kind.as_ref(), device) || names(device, one.as_ref()))
    };
    let flagged = [
        (allows.host_namespaces.contains(&HostNamespace::Mount), "the host's mount namespace"),
        (traces_host, "SYS_PTRACE in the host's PID namespace"),
    ];
    let mut found = Vec::new();
    if let Some(mode @ (Mode::Audit | Mode::Observe)) = allows.mode {
        found.push(format!("mode = \"{mode}\", which lets every violation through"));
    }
    found.extend(flagged.into_iter().filter(|(set, _)| *set).map(|(_, what)| what.to_owned()));
    found.extend(
        allows.devices.iter().filter(opens_node).map(|it| format!("the device {}", quoted(it))),
    );
    let capabilities = allows.capabilities.iter();
    found.extend(capabilities.filter(|it| OPENING_CAPABILITIES.contains(&it.as_str())).cloned());
    let paths = allows.host_paths.iter().filter(opens);
    found.extend(paths.map(|open| format!("the host path {}", quoted(&open.path))));
    found
}

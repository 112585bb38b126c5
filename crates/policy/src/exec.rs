//! Judges only what an `exec` or a change of mounts adds to a running container, so that probes
//! outlive an expired grant.

use crate::spec::Process;
use crate::{Container, Decision, Policy, Rule, capabilities_of};

pub fn decide_exec(container: Container, process: &Process, policy: &Policy) -> Decision {
    let own = container.process;
    let rules = Rule::for_exec(own, process);
    // The runtime fills in what an exec leaves out from its container.
    let inherit = |asked: &String, own: &String| if asked.is_empty() { own } else { asked }.clone();
    let process = Process {
        apparmor_profile: inherit(&process.apparmor_profile, &own.apparmor_profile),
        selinux_label: inherit(&process.selinux_label, &own.selinux_label),
        ..process.clone()
    };
    let capabilities = &capabilities_of(&process) - &container.capabilities;
    let exec = Container { process: &process, capabilities, ..container };
    let policy = &policy.for_labels(exec.identity, exec.host).policy;
    let allowance = policy.allowance_for(exec.identity, exec.host.now());
    Decision::by_rules(&rules, &exec, policy, &allowance)
}

pub fn decide_change(before: &Container, after: &Container, policy: &Policy) -> Decision {
    let policy = &policy.for_labels(after.identity, after.host).policy;
    let allowance = policy.allowance_for(after.identity, after.host.now());
    let mut rules = Rule::for_container(after);
    rules.retain(|rule| rule.check(before, &allowance) != rule.check(after, &allowance));
    Decision::by_rules(&rules, after, policy, &allowance)
}

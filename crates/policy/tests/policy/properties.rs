//! What holds for every policy and spec, tried on seeded random ones. `FUZZ_ROUNDS` tries more.

use std::collections::BTreeSet;

use fastrand::Rng;
use mountwarden_policy::language::{compile, writer};
use mountwarden_policy::{Allowance, Mode, Policy, Rule, Settings, Verdict, decide, printable};
use serde_json::{Value, json};

use crate::fixture::*;

/// Each round has its number as its seed. One that is costly counts as several.
fn rounds(cost: u64) -> impl Iterator<Item = Rng> {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    (0..rounds / cost).map(Rng::with_seed)
}

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

const PATHS: &[&str] = &["/", "/etc", "/etc/ssl", "/var/log", "/var/log/a.log", "/var/log/link"];

fn any_case(random: &mut Rng) -> Case {
    let mut case = pick(random, &[Case::pod, Case::cri_o, Case::hardened, Case::standalone])();
    case.host.directories = vec!["/etc".into(), "/etc/ssl".into(), "/var/log".into()];
    case.host.symlinks.insert("/var/log/link".into(), "/var/log/a.log".into());
    case.host.stacks.insert("/etc/ssl".into(), pick(random, &[1, 64]));
    for _ in 0..random.usize(..6) {
        let options = pick(random, &["rw", "ro", "rslave", "rshared", "rro,rslave"]);
        let (source, destination) = (pick(random, PATHS), pick(random, PATHS));
        case = match random.usize(..19) {
            0 => case.privileged(),
            1 => case.capability(pick(random, &["NET_ADMIN", "SYS_ADMIN", "CHOWN"])),
            2 => case.without_namespace(pick(random, &["network", "pid", "ipc"])),
            3 => case.device("/dev/sda", "b", 8, 0),
            4 => case.push("/linux/resources/devices", json!({"allow": true, "access": "rwm"})),
            5 => case.unmasked(),
            6 => case.set("/linux/sysctl", json!({"net.core.somaxconn": "1"})),
            7 => case.set("/process/selinuxLabel", json!("u:r:spc_t:s0")),
            8 => case.annotate("mountwarden/fuse", "*"),
            9 => case.set("/linux/rootfsPropagation", json!(pick(random, &["rslave", "rshared"]))),
            10 => Case { restoring: true, ..case },
            11 => case.bind(&empty_dir("a"), destination, options),
            12 => case.bind("/etc", "/a", "rshared").bind(source, "/a/ssl", options),
            13 => case.annotate("mountwarden/devices", "/dev/net/tun, app:/dev/sdb"),
            14 => case.annotate("mountwarden/sysctls", "net.core.somaxconn=9, vm.max_map_count=9"),
            15 => case.annotate("mountwarden/own-paths", "app:/data").bind(source, "/data", "rw"),
            _ => case.bind(source, destination, options),
        };
    }
    case
}

fn any_defaults(random: &mut Rng) -> String {
    let profile = pick(random, &["restricted", "baseline", "baseline", "privileged"]);
    let propagation = pick(random, &["none", "host-to-container", "bidirectional"]);
    let builtin = random.bool();
    format!(
        "builtin = {builtin}\n[defaults]\nprofile = '{profile}'\npropagation = '{propagation}'\n"
    )
}

fn any_grant(random: &mut Rng, name: usize) -> String {
    let path = pick(random, PATHS);
    let lines = [
        format!("expires = {}", pick(random, &["2020-01-01", "2040-01-01T12:00:00+01:00"])),
        format!("mode = '{}'", pick(random, &["enforce", "audit", "observe"])),
        format!("profile = '{}'", pick(random, &["restricted", "baseline", "privileged"])),
        format!("propagation = '{}'", pick(random, &["none", "bidirectional"])),
        format!("privileged = {}", random.bool()),
        format!("fuse = {}", random.bool()),
        format!("capabilities = '{}'", pick(random, &["NET_ADMIN", "CHOWN", "ALL"])),
        format!("host_namespaces = '{}'", pick(random, &["network", "pid", "ipc"])),
        format!("host_paths = [{{ path = '{path}', write = {} }}]", random.bool()),
        format!("make_writable = ['{}', '/var/log/b*']", pick(random, PATHS)),
        format!("waive = '{}'", pick(random, &Rule::waivable())),
        "devices = '/dev/sd*'".to_owned(),
        "sysctls = 'net.*'".to_owned(),
        format!("node_sysctls.'vm.max_map_count' = {}", random.u8(..20)),
        format!("own_volumes = {}", random.bool()),
    ];
    let lines: Vec<_> = lines.into_iter().filter(|_| random.usize(..4) == 0).collect();
    let keys = ["namespace = '*'", "namespace = 'shop', pod = 'web-*'", "standalone = true"];
    let keys = pick(random, &keys);
    format!("[[grant]]\nname = 'g{name}'\nmatch = {{ {keys} }}\n{}\n", lines.join("\n"))
}

fn any_sections(random: &mut Rng) -> Vec<String> {
    let mut sections: Vec<_> = (0..random.usize(..4)).map(|name| any_grant(random, name)).collect();
    for keys in ["", "match.namespace = '*'", "match.pod = 'web-*'"] {
        let (strategy, collect) = (pick(random, &["auto", "overlay", "seed"]), random.bool());
        let union = format!(
            "[[union]]\npath = '/var/log'\nstrategy = '{strategy}'\ncollect = {collect}\n{keys}\n"
        );
        sections.extend(random.bool().then_some(union));
    }
    sections
}

fn any_policy(random: &mut Rng) -> String {
    any_defaults(random) + &any_sections(random).concat()
}

#[test]
fn a_grant_never_tightens() {
    for mut random in rounds(10) {
        let (case, text) = (any_case(&mut random), any_policy(&mut random));
        let more = text.clone() + &any_grant(&mut random, 9);
        let (before, after) = (case.under(&text), case.under(&more));
        let is_looser = after.verdict <= before.verdict
            && broken(&after).iter().all(|rule| broken(&before).contains(rule));
        assert!(is_looser, "{more}\n{before:?}\n{after:?}");
    }
}

#[test]
fn the_order_of_sections_and_files_never_matters() {
    for mut random in rounds(20) {
        let (case, defaults) = (any_case(&mut random), any_defaults(&mut random));
        let mut sections = any_sections(&mut random);
        let in_one = policy(&(defaults.clone() + &sections.concat()));

        random.shuffle(&mut sections);
        let (first, second) = sections.split_at(random.usize(..=sections.len()));
        let mut files =
            [source("a", defaults), source("b", first.concat()), source("c", second.concat())];
        random.shuffle(&mut files);
        let scattered = compile(&files).unwrap().policy;

        let judge = |policy| case.with_container(|it| format!("{:?}", decide(&it, policy)));
        assert_eq!(judge(&in_one), judge(&scattered));
    }
}

#[test]
fn granting_what_a_violation_needs_cures_all_that_a_grant_can() {
    let mut seen = BTreeSet::new();
    for mut random in rounds(10) {
        let (case, text) = (any_case(&mut random), any_policy(&mut random));
        let keys = if case.identity().pod().is_some() {
            "namespace = 'shop'"
        } else {
            "standalone = true"
        };
        for violation in case.under(&text).violations {
            seen.insert(violation.rule);
            let allows = writer::allowance(&violation.needs).join("\n");
            let cured = format!("{text}[[grant]]\nname = 'cure'\nmatch.{keys}\n{allows}");
            for left in case.under(&cured).violations.iter().filter(|v| v.rule == violation.rule) {
                let is_beyond_grants =
                    matches!(left.rule, Rule::Propagation | Rule::MountLeak | Rule::Sysctls)
                        && left.needs == Allowance::default();
                assert!(is_beyond_grants, "{cured}\n{left}");
            }
        }
    }
    assert!(
        seen.iter().eq(&Rule::in_scope(mountwarden_policy::Scope::Specs))
            || std::env::var_os("FUZZ_ROUNDS").is_some(),
        "{seen:?}"
    );
}

#[rustfmt::skip]
const SPLINTERS: &[&str] = &[
    "\"", "'", "\\", "[", "]", "{", "}", ",", "=", ".", "#", "\n", "\r", "\0", "\x1b[2J", "\u{9b}",
    "\u{202e}", "é", r"\n", r"\u001b", r"\u0000", "*", "/", "/..", "{namespace}", "null", "-", "99999999999999999999",
];

fn mutate_bytes(random: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.usize(1..3) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + pick(random, &[0, 0, 0, 1, 30]));
        let patch = match random.usize(..6) {
            0 => vec![random.u8(..)],
            1 => bytes[start..end].repeat(random.usize(..3)),
            _ => pick(random, SPLINTERS).into(),
        };
        bytes.splice(start..end, patch);
    }
    bytes
}

/// Changes values and keeps the syntax, so that the rules are reached.
fn mutate_values(random: &mut Rng, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mutate_values(random, item)),
        Value::Object(map) => map.values_mut().for_each(|item| mutate_values(random, item)),
        Value::String(text) if random.usize(..8) == 0 => {
            *text = String::from_utf8_lossy(&mutate_bytes(random, text.clone().into())).into();
        }
        Value::Number(_) if random.usize(..8) == 0 => {
            *value = json!(pick(random, &[-1, 0, 1, u32::MAX.into(), i64::MIN, i64::MAX]));
        }
        _ => {}
    }
}

#[track_caller]
fn assert_printable(text: &str) {
    assert!(!text.is_empty() && !text.contains(char::is_control), "{text:?}");
    assert_eq!(printable(text), text);
}

#[test]
fn fuzz_any_spec_gets_a_verdict_or_a_cause_in_printable_text() {
    for mut random in rounds(5) {
        let (mut case, policy) = (any_case(&mut random), policy(&any_policy(&mut random)));
        mutate_values(&mut random, &mut case.spec);
        let json = case.spec.to_string().into_bytes();
        let json = if random.bool() { mutate_bytes(&mut random, json) } else { json };
        let judged = case.reading(&json, |container| {
            let decision = decide(&container, &policy);
            let mut observing = policy.clone();
            observing.mode.value = Mode::Observe;
            let observed = decide(&container, &observing);
            assert_eq!(broken(&observed), broken(&decision));
            assert!(observed.verdict != Verdict::Deny && !observed.has_plan(), "{observed:?}");
            assert_printable(&decision.reason(container.identity));
            decision.warnings.iter().for_each(|warning| assert_printable(&warning.message));
        });
        judged.unwrap_or_else(|cause| assert_printable(&cause.to_string()));
    }
}

fn written(policy: &Policy) -> String {
    let grants = policy.grants.iter().map(|grant| writer::grant(&grant.value));
    let unions = policy.unions.iter().map(|union| writer::union(&union.value));
    ["builtin = false\n".to_owned()].into_iter().chain(grants).chain(unions).collect()
}

#[test]
fn fuzz_any_policy_text_reads_back_or_gets_a_line_and_a_printable_cause() {
    for mut random in rounds(2) {
        let text = any_policy(&mut random).replace('\'', "\"");
        let file = source("p\n.toml", mutate_bytes(&mut random, text.into()));
        let lines = file.bytes.split(|&byte| byte == b'\n').count();
        match compile(std::slice::from_ref(&file)) {
            Ok(compiled) => {
                let text = written(&compiled.policy);
                assert_eq!(written(&policy(&text)), text);
                text.lines().for_each(assert_printable);
            }
            Err(problems) => {
                assert!((1..=lines).contains(&problems[0].origin.line), "{problems:?}");
                assert_printable(&problems[0].to_string());
            }
        }
    }
}

#[test]
fn fuzz_any_settings_text_is_read_or_gets_a_printable_cause() {
    let text = "runtime = \"/bin/runc\"\nseed_max_size = \"16MiB\"\ncollect_retention = \"1h 30m\"
        fuse_max_mounts = 0x10\n[handlers]\ncrun = \"/bin/crun\"";
    for mut random in rounds(2) {
        let file = source("node.toml", mutate_bytes(&mut random, text.into()));
        match Settings::parse(&file) {
            Ok(read) => assert_eq!(Settings::salvage_runtimes(&file).handlers, read.handlers),
            Err(problem) => assert_printable(&problem.to_string()),
        }
    }
}

//! Damage to a file of ours is named and mended, and changes no verdict.

use std::fs;
use std::path::Path;

use mountwarden_integration::node::{BIN, rounds};
use mountwarden_integration::shell::run;
use mountwarden_integration::*;

const DAMAGED: &str = "MESSAGE_ID=7d1c5e83b6f04a29a4e7c0935b8d62f1";
const POLICY: &str = "/var/lib/mountwarden/last-valid-policy";
const SETTINGS: &str = "/var/lib/mountwarden/last-valid-node.toml";
const STARTING: &str = "/run/mountwarden/pods/starting-0/starting-0";
const LOGS: &str = "/var/lib/mountwarden/logs";

/// Flips a bit, zeroes a stretch or cuts the end off, somewhere from `from` on.
fn damage(path: &str, from: usize, round: usize, random: &mut fastrand::Rng) {
    let whole = fs::read(path).unwrap();
    let mut bytes = whole.clone();
    while bytes == whole {
        let at = random.usize(from..bytes.len());
        match round % 3 {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at..].iter_mut().take(random.usize(1..4096)).for_each(|byte| *byte = 0),
            _ => bytes.truncate(at),
        }
    }
    fs::write(path, bytes).unwrap();
}

/// Containers with the verdicts [`EXPECTED`], on a node whose runtime does nothing.
fn candidates(node: &Node) -> [Bundle; 3] {
    node.grant("capabilities = 'NET_ADMIN'");
    write("/etc/mountwarden/node.toml", "# Starts nothing.\nruntime = '/bin/true'\n");
    let cases = [("tenant", "NET_ADMIN"), ("tenant", "SYS_ADMIN"), ("kube-system", "SYS_ADMIN")];
    cases.map(|(namespace, capability)| {
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.annotate("io.kubernetes.cri.sandbox-namespace", namespace);
        app.add_capability(&format!("CAP_{capability}")).save("true");
        app
    })
}

const EXPECTED: [bool; 3] = [true, false, true];

fn verdicts(candidates: &[Bundle; 3]) -> [bool; 3] {
    let shim = format!("{BIN}/mountwarden-shim");
    candidates.each_ref().map(|it| run([&shim, "create", "-b", &it.dir, &it.id]).code == Some(0))
}

#[test]
fn each_damaged_file_is_named_and_mended_and_the_verdicts_stay() {
    on_node(|node| {
        let (journal, candidates) = (Journal::start(node), candidates(node));
        assert_eq!(verdicts(&candidates), EXPECTED);
        let mut random = fastrand::Rng::with_seed(20);
        let files = [POLICY, SETTINGS, "/run/mountwarden/counters.json"];
        let whole = [POLICY, SETTINGS].map(|path| fs::read(path).unwrap());
        let count = rounds(45, 3000);
        for round in 0..count {
            files.iter().for_each(|path| damage(path, 0, round, &mut random));
            assert_eq!(verdicts(&candidates), EXPECTED, "round {round}");
            assert_eq!([POLICY, SETTINGS].map(|path| fs::read(path).unwrap()), whole);
        }
        let named = journal.messages(DAMAGED);
        assert_eq!(
            files.map(|it| named.iter().filter(|line| line.contains(it)).count()),
            [count; 3]
        );
    });
}

#[test]
fn while_the_policy_is_wrong_its_stored_files_and_their_compiled_form_stand_in_for_each_other() {
    on_node(|node| {
        let candidates = candidates(node);
        assert_eq!(verdicts(&candidates), EXPECTED);
        let whole = fs::read(POLICY).unwrap();
        let sources = whole.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        let compiled = sources + read("/etc/mountwarden/policy.toml").len();
        node.set_policy("oops");
        let mut random = fastrand::Rng::with_seed(20);
        for round in 0..rounds(30, 3000) {
            fs::write(POLICY, &whole).unwrap();
            match round % 2 {
                0 => damage(POLICY, sources, 0, &mut random),
                _ => damage(POLICY, compiled, round / 2, &mut random),
            }
            assert_eq!(verdicts(&candidates), EXPECTED, "round {round}");
        }
    });
}

#[test]
fn doctor_names_each_damaged_file_and_takes_no_later_format_for_one() {
    on_node(|node| {
        let candidates = candidates(node);
        assert_eq!(verdicts(&candidates), EXPECTED);
        let named = || {
            let findings = node.mountwarden(&["doctor", "--json"]).stdout;
            Vec::from_iter(
                findings.lines().filter(|it| it.contains("is damaged")).map(String::from),
            )
        };
        let (refused, pod_dir) = (sh("echo /run/mountwarden/refused/*/*"), &candidates[0].pod_dir);
        let others = [
            "/run/mountwarden/leaks.json",
            "/run/mountwarden/pods/pod/container",
            "/var/lib/mountwarden/cluster/namespaces/tenant",
            "/var/lib/mountwarden/held-policy.json",
            "/var/lib/mountwarden/installed.json",
            &format!("{pod_dir}/mountwarden-fuse.json"),
        ];
        others.iter().for_each(|path| write(path, r#"{"format": 2}"#));
        assert_eq!(named(), [""; 0]);

        others.iter().for_each(|path| write(path, fs::read(&refused).unwrap()));
        let all = [&others[..], &[POLICY, SETTINGS, &refused]].concat();
        let mut random = fastrand::Rng::with_seed(20);
        all.iter().for_each(|path| damage(path, 0, 0, &mut random));
        assert_contains(&named().concat(), &all);
        assert_eq!(verdicts(&candidates), EXPECTED);
    });
}

#[test]
fn a_damaged_record_guards_its_own_logs_alone_and_goes_after_its_container() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.set_policy("[[union]]\npath = '/var/log'\ncollect = true");
        write("/etc/mountwarden/node.toml", "collect_retention = '1s'");
        let [mut live, mut ended] = [(); 2].map(|()| Bundle::new(node, Way::ShimRunc));
        live.start("sleep 600").unwrap();
        live.sh("echo line >/var/log/app.log");
        let record = sh(&format!("echo /run/mountwarden/pods/*/{}*", live.id));
        sh(&format!("truncate -s 99 {record}"));
        write("/run/mountwarden/pods/gone-0/gone-0", "{");
        ended.run("echo line >/var/log/app.log").unwrap();
        // A runtime that has no state yet.
        write("/srv/slow-runtime", "sleep 600; true");
        let starting = Daemon::start("runtime", "sh /srv/slow-runtime create starting");
        write(STARTING, "{");

        let _agent = node.start_agent();
        let has_logs = |app: &Bundle| Path::new(&format!("{LOGS}/tenant_web_{}", app.id)).exists();
        eventually("another pod's logs expire", || !has_logs(&ended));
        journal.expect(&["/run/mountwarden/pods/gone-0/gone-0", "is damaged"]);
        assert_eq!(sh("echo /run/mountwarden/pods/*/*"), format!("{record} {STARTING}"));
        drop(starting);
        assert_eq!(live.sh("echo more >>/var/log/app.log; cat /var/log/app.log"), "line\nmore");
        assert!(has_logs(&live));

        // With no poststop.
        live.runtime(&["kill", &live.id, "KILL"]).unwrap();
        eventually("its record and its logs go", || !node.has_records() && !has_logs(&live));
    });
}

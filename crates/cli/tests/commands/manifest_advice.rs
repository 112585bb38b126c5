//! What `check` says to write in place of a workaround, and the grants that `suggest` offers for it.

use serde_json::{Value, json};

use crate::desk::*;
use crate::objects::*;

const RESTRICTED: &str = "[defaults]\nprofile = 'restricted'\n";

/// A pod whose init container runs `command` with the volume on `/work`. The app has it on `/data`.
fn with_init(command: Value, volume: Value) -> Value {
    let mounts = json!([{"name": "data", "mountPath": "/work"}]);
    let init =
        json!({"name": "init", "image": "nginx", "command": command, "volumeMounts": mounts});
    pod(with(with_volume(volume, json!({"mountPath": "/data"})), "initContainers", json!([init])))
}

fn script(text: &str) -> Value {
    json!(["/bin/sh", "-ec", text])
}

#[test]
fn each_workaround_of_the_manual_leads_to_its_annotation_and_that_passes_with_its_grant() {
    let desk = Desk::new();
    let page = include_str!("../../../../docs/init-containers.md");
    let sections = Vec::from_iter(page.split("```yaml\n# Before\n").skip(1));
    assert_eq!(sections.len(), 4);
    for section in sections {
        let block = |start| section.split_once(start).map(|it| it.1.split("```").next().unwrap());
        let (after, allows) = (block("# After\n").unwrap(), block("```toml\n"));
        desk.write("before.yaml", block("").unwrap());
        desk.write("after.yaml", after);
        desk.write("etc/policy.toml", grant("mode = 'audit'"));
        let key = after.split_once("annotations: { ").unwrap().1.split(':').next().unwrap();
        assert_contains(&desk.check("before.yaml", 0).stdout, &["instead: in place of", key]);

        desk.write("etc/policy.toml", "");
        desk.check("after.yaml", allows.is_some().into());
        let suggested = desk.run("policy suggest --policy etc after.yaml", 0).stdout;
        for policy in [grant(allows.unwrap_or_default()), suggested] {
            desk.write("etc/policy.toml", policy);
            let result = desk.check("--json after.yaml", 0).json().remove(0);
            assert_eq!((&result["advice"], &result["warnings"]), (&json!([]), &json!([])));
            assert_ne!(result["plan"], json!([]));
        }
    }
}

#[test]
fn a_plain_chore_gets_kubernetes_own_answer_first() {
    let desk = Desk::new();
    let (claim, empty) = (json!({"persistentVolumeClaim": {"claimName": "c"}}), json!({}));
    let guarded = "NOW=`sysctl -n vm.max_map_count`\nif [ $NOW -lt 5 ]; then sysctl -w vm.max_map_count=5; fi";
    for (command, volume, parts) in [
        (
            script(guarded),
            &empty,
            &["mountwarden/sysctls: \"vm.max_map_count=5\"", "node_sysctls"][..],
        ),
        (
            script("echo 9 > /proc/sys/net/core/somaxconn"),
            &empty,
            &["securityContext.sysctls if", "somaxconn=9"],
        ),
        (
            script("sysctl -w net.ipv4.tcp_rmem='1 2 3'"),
            &empty,
            &["securityContext.sysctls, which needs no grant"],
        ),
        (json!(["sysctl", "vm.swappiness=0"]), &empty, &["have an admin set vm.swappiness"]),
        (
            json!(["/bin/chown", "-R", "1:1", "/work/db"]),
            &claim,
            &["fsGroup", "own-paths: \"/data\"", "own_volumes"],
        ),
        (
            script("find /work -maxdepth 1 | xargs -r chown -R 1:1"),
            &claim,
            &["fsGroup", "own-paths"],
        ),
        (script("mkdir /work/a && chown 1 /work/a"), &empty, &["fsGroup", "own-paths"]),
        (
            script("chown 1 /work"),
            &json!({"hostPath": {"path": "/srv/a"}}),
            &["\"/srv/a\", make_writable = true"],
        ),
        (script("cp -a /data/* /work/"), &empty, &["union-paths: \"/data\""]),
    ] {
        let result =
            desk.result(&grant("mode = 'audit'"), &with_init(command.clone(), volume.clone()), 0);
        let advice = each(&result["advice"], "message");
        assert_eq!(advice.len(), 1, "{command}: {advice:?}");
        let places = Vec::from_iter(parts.iter().map(|part| advice[0].find(part)));
        assert!(places[0].is_some() && places.is_sorted(), "{parts:?} in {advice:?}");
    }
    for command in [
        script("echo chown /work; # sysctl -w vm.max_map_count=1"),
        script("chown 1 /elsewhere; cp /other /work; sysctl -a"),
        json!(["{{ .Values.command }}", 5, {"a": "b"}]),
        json!("chown"),
    ] {
        let result = desk.result("", &with_init(command.clone(), empty.clone()), 0);
        assert_eq!(result["advice"], json!([]), "{command}");
    }
}

#[test]
fn a_finding_has_the_advice_in_every_format() {
    let desk = Desk::new();
    let result = desk.result(RESTRICTED, &with_init(script("chown 1 /work"), json!({})), 1);
    assert_eq!(result["violations"][0]["container"], "init");
    assert_contains(each(&result["violations"], "instead")[0], &["hostUsers: false", "own-paths"]);
    for format in ["text", "sarif"] {
        let printed = desk.check(&format!("--format {format} in.json"), 1).stdout;
        assert_contains(&printed, &["in place of its chown"]);
    }
}

#[test]
fn suggest_offers_no_grant_that_cannot_work_and_says_whom_it_leaves_out() {
    let desk = Desk::new();
    let sysctl = json!({"sysctls": [{"name": "vm.max_map_count", "value": "1"}]});
    let sysctl = pod(with(ordinary(), "securityContext", sysctl));
    let radio = json!({"hostPath": {"path": "/dev/radio", "type": "CharDevice"}});
    let radio = pod(with_volume(radio, json!({"mountPath": "/dev/radio"})));
    let adding = |names| pod(with_context(json!({"capabilities": {"add": names}})));
    for (object, advice, offered) in [
        (&sysctl, "mountwarden/sysctls", 0),
        (&radio, "mountwarden/devices: \"app:/dev/radio\"", 0),
        (&adding(json!(["CAP_NET_BIND_SERVICE"])), "without CAP_", 0),
        (&adding(json!(["CAP_CHOWN", "NET_ADMIN"])), "without CAP_", 1),
    ] {
        desk.result("", object, 1);
        assert_contains(&desk.check("in.json", 1).stdout, &[advice]);
        let suggested = desk.run("policy suggest --policy etc in.json", 0).stdout;
        assert_contains(&suggested, &["# not covered: Pod \"shop/web\""]);
        assert_eq!(suggested.matches("[[grant]]").count(), offered, "{suggested}");
    }
    let granted = desk.result(&grant("sysctls = 'vm.*'"), &sysctl, 0);
    assert_contains(
        each(&granted["warnings"], "message")[0],
        &["no pod can set it", "node_sysctls"],
    );
}

#[test]
fn lint_says_which_device_grants_amount_to_root() {
    let desk = Desk::new();
    let root =
        ["/dev/*", "/dev/mem", "/dev/sdb", "/dev/nvme*", "/dev/tty*", "/dev/*/*", "/dev/uinput"];
    let harmless =
        ["/dev/net/tun", "/dev/fuse", "/dev/ttyUSB*", "/dev/serial/by-id/*", "/dev/sgx_enclave"];
    for device in root.into_iter().chain(harmless) {
        desk.write("etc/policy.toml", grant(&format!("devices = '{device}'")));
        let found = desk.run("policy lint --strict etc", root.contains(&device).into()).stdout;
        assert_eq!(found.contains("as good as privileged"), root.contains(&device), "{found}");
    }
}

//! The shim, the hook and `check` give one verdict, and by the policy as it is written now.

use std::collections::BTreeSet;

use mountwarden_integration::node::{BIN, rounds};
use mountwarden_integration::*;
use mountwarden_policy::{Keyword, Rule};
use serde_json::json;

/// What a container may ask for, and the line of a grant that allows it.
type Wish = (fn(&mut Bundle), &'static str);

const WISHES: [Wish; 8] = [
    (|app| _ = app.add_capability("CAP_NET_ADMIN"), "capabilities = 'NET_ADMIN'"),
    (|app| _ = app.bind(mount("/srv", "/mnt").read_only()), "host_paths = '/srv'"),
    (|app| _ = app.annotate("mountwarden/fuse", "app"), "fuse = true"),
    (|app| app.spec["linux"]["maskedPaths"] = json!([]), "waive = 'unmasked-proc'"),
    (|app| app.spec["linux"]["sysctl"] = json!({"kernel.msgmax": "9000"}), "sysctls = 'kernel.*'"),
    (
        |app| app.spec["linux"]["rootfsPropagation"] = json!("rslave"),
        "propagation = 'host-to-container'",
    ),
    (
        |app| {
            let namespaces = app.spec["linux"]["namespaces"].as_array_mut().unwrap();
            namespaces.retain(|namespace| namespace["type"] != "network");
        },
        "host_namespaces = 'network'",
    ),
    (|app| _ = app.as_user(1001), "expires = 2001-01-01"),
];

fn rules_in(text: &str) -> BTreeSet<Rule> {
    Rule::ALL.iter().copied().filter(|rule| text.contains(&format!("[{rule}]"))).collect()
}

#[test]
fn all_three_name_the_same_rules_for_any_spec_and_policy() {
    on_node(|node| {
        let mut random = fastrand::Rng::with_seed(6);
        let mut apps = [Way::ShimRunc, Way::HookRunc].map(|way| Bundle::new(node, way));
        let plain = apps.each_ref().map(|app| app.spec.clone());
        let mut verdicts = BTreeSet::new();
        for _ in 0..rounds(60, 2000) {
            let asked = Vec::from_iter(WISHES.iter().filter(|_| random.u8(..4) == 0));
            let granted = WISHES.iter().filter(|_| random.bool()).map(|(_, line)| *line);
            let policy = format!(
                "[[grant]]\nname = 'g'\nmatch.namespace = 'tenant'\n{}\n\
                 [defaults]\npropagation = 'none'\nprofile = '{}'\n",
                Vec::from_iter(granted).join("\n"),
                if random.u8(..8) == 0 { "restricted" } else { "baseline" },
            );
            node.set_policy(&policy);
            for (app, plain) in apps.iter_mut().zip(&plain) {
                app.spec = plain.clone();
                asked.iter().for_each(|(ask, _)| ask(app));
                let refusal = app.run("true").err();
                let checked = node.mountwarden(&["check", &app.dir]);
                assert_eq!(
                    (checked.code, rules_in(&checked.stdout)),
                    (Some(refusal.is_some().into()), rules_in(refusal.as_deref().unwrap_or(""))),
                    "{policy}{}\n{refusal:?}",
                    app.spec
                );
                verdicts.insert(checked.code);
            }
        }
        assert_eq!(verdicts.len(), 2);
    });
}

#[test]
fn the_cache_is_not_fooled_by_an_edit_that_keeps_a_files_size_time_and_inode() {
    on_node(|node| {
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.add_capability("CAP_NET_ADMIN").save("true");
        write("/etc/mountwarden/node.toml", "runtime = '/bin/true'");
        let create = format!("{BIN}/mountwarden-shim create --bundle {} id", app.dir);
        let grant = |namespace| {
            let padding = "#\n".repeat(50_000);
            format!(
                "{padding}[[grant]]\nname = 'g'\nmatch.namespace = '{namespace}'\ncapabilities = 'ALL'"
            )
        };
        for file in
            ["policy.toml", "policy.d/a.toml"].map(|name| format!("/etc/mountwarden/{name}"))
        {
            for namespace in ["tenant", "others", "tenant"] {
                write(&file, grant(namespace));
                sh(&format!("touch --date=@0 {file}"));
                for _compiled_and_then_cached in 0..2 {
                    assert_eq!(try_sh(&create).is_ok(), namespace == "tenant", "{file}");
                }
            }
            sh(&format!("rm {file}"));
            assert_contains(&try_sh(&create).unwrap_err(), &["[capabilities]"]);
        }
    });
}

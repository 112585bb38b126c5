//! A developer's `check` and the node give one verdict.

use mountwarden_integration::cluster::api::{items, text};
use mountwarden_integration::cluster::*;
use mountwarden_integration::{assert_contains, write};
use serde_json::Value;

#[test]
fn what_check_allows_starts_and_what_it_refuses_is_refused_by_the_same_rule() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "agreed");
        let name = &namespace.name;
        let policy = format!(
            "[[grant]]\nname = '{name}'\nmatch.namespace = '{name}'\nhost_paths = '/etc/apt'\n\
             [[grant]]\nname = '{name}-net'\nmatch = {{ namespace = '{name}', container = 'granted' }}\n\
             capabilities = 'NET_ADMIN'\n"
        );
        let file = format!("/run/node/{name}.toml");
        write(&file, &policy);
        namespace.set_policy(&policy);
        let manifest = manifest_path("verdicts");
        let args = ["check", "--json", "--policy", &file, "--namespace", name, &manifest];
        let results = worker.node().mountwarden(&args).stdout;
        namespace.apply("verdicts");

        let mut refused = Vec::new();
        for result in results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let pod = namespace.pod(text(&result["name"]));
            let rules_of = |container: &Value| {
                let own = items(&result["violations"]).filter(|it| it["container"] == *container);
                Vec::from_iter(own.map(|violation| format!("[{}]", text(&violation["rule"]))))
            };
            if let [rule] = &rules_of(&Value::Null)[..] {
                assert_contains(&pod.warning("mountwarden refused"), &[rule]);
                refused.push(pod.name.clone());
                continue;
            }
            for spec in items(&pod.get()["spec"]["containers"]) {
                let (end, rules) =
                    (pod.container(text(&spec["name"])).completion(), rules_of(&spec["name"]));
                assert_eq!(end.is_ok(), rules.is_empty(), "{spec}: {end:?}");
                rules.iter().for_each(|rule| assert_contains(end.as_ref().unwrap_err(), &[rule]));
                refused.extend(rules.first().map(|_| text(&spec["name"]).to_owned()));
            }
        }
        assert_eq!(
            refused,
            ["capability", "writer", "privileged", "unconfined", "fuse", "host-pid"]
        );
    });
}

//! What is refused or warned of when it is created, and in which words.

use mountwarden_integration::cluster::admission::{Request, apply, export};
use mountwarden_integration::*;
use serde_json::json;

use crate::objects::*;

#[test]
fn a_new_pod_or_workload_is_judged_by_the_policy() {
    crate::on_api_server(&[
        a_pod_is_refused_with_the_reason_and_each_workload_gets_a_warning,
        a_mirror_pod_and_our_own_pass_and_no_tenant_poses_as_one,
        grants_match_as_on_the_node,
        text_stays_text,
        a_default_of_audit_or_observe_only_warns,
    ]);
}

fn a_pod_is_refused_with_the_reason_and_each_workload_gets_a_warning(node: &Node) {
    namespaces(&["shop", "trial", "watched", "kube-system"]);
    let policy = "
        [[grant]]\nname = 'a'\nmatch = { namespace = 'trial', container = 'app' }\nmode = 'audit'
        [[grant]]\nname = 'o'\nmatch.namespace = 'watched'\nmode = 'observe'";
    apply(node, policy, &[]);

    let add = |name| container(name, json!({"capabilities": {"add": ["NET_ADMIN", "CHOWN"]}}));
    let mut web = pod("web", json!({"containers": [add("app")], "hostPID": true}));
    let reason = "\"shop/web\": [host-namespaces] spec sets \"hostPID\": use the pod's own namespace, \
                  or ask for a grant of host_namespaces; container \"app\": [capabilities] \
                  securityContext.capabilities.add has \"NET_ADMIN\": drop that, or ask for a grant \
                  of capabilities";
    assert_refused(try_create("shop", &web), &[reason]);
    for kind in WORKLOADS {
        assert_warns(try_create("shop", &workload(kind, &web)), &[kind, reason]);
        assert_passes(try_create("kube-system", &workload(kind, &web)));
    }
    assert_passes(try_create("kube-system", &web));
    assert_warns(try_create("trial", &web), &["[capabilities]"]);
    assert_warns(try_create("watched", &web), &["[capabilities]"]);

    web["spec"]["initContainers"] = json!([add("setup")]);
    let mixed = try_create("trial", &web);
    assert_contains(&mixed.message, &["refused", "container \"setup\""]);
    assert_contains(&mixed.warnings[0], &["container \"app\""]);
}

fn a_mirror_pod_and_our_own_pass_and_no_tenant_poses_as_one(_: &Node) {
    namespaces(&["mountwarden"]);
    assert_passes(try_create("mountwarden", &privileged("ours")));

    let mut mirror = privileged("static");
    mirror["spec"]["nodeName"] = json!(cluster::WORKER_NAME);
    let by_kubelet = |pod: &_| Request::dry_run("shop", pod).by_kubelet().send();
    assert_refused(by_kubelet(&mirror), &["[privileged]"]);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
    assert_passes(by_kubelet(&mirror));
    assert_refused(try_create("shop", &mirror), &["[privileged]"]);
}

fn grants_match_as_on_the_node(node: &Node) {
    let policy = "
        [[grant]]\nname = 'names'\nprivileged = true
        match = { namespace = 's*o*p', pod = 'web-*', container = 'app', image = 'docker.io/library/nginx:latest' }
        [[grant]]\nname = 'paths'\nmatch.namespace = '*'
        host_paths = ['/etc/ssl', '/run/app', { path = '/srv/*/{namespace}', write = true }]";
    apply(node, policy, &[]);

    let mut generated = privileged("");
    generated["metadata"] = json!({"generateName": "web-"});
    assert_passes(try_create("shop", &generated));
    assert_passes(try_create("shop", &workload("Deployment", &privileged("web"))));
    assert_refused(try_create("shop", &privileged("web")), &[]);
    assert_refused(try_create("trial", &generated), &[]);
    generated["spec"]["containers"][0]["image"] = json!("evil.example/library/nginx");
    assert_refused(try_create("shop", &generated), &[]);

    for (path, read_only) in
        [("//etc/./ssl//certs/", true), ("/var/run/app", true), ("/srv/a/shop/b", false)]
    {
        assert_passes(try_create("shop", &mounting(path, read_only)));
    }
    assert_refused(
        try_create("shop", &mounting("/etc/ssl", false)),
        &["writes the hostPath \"/etc/ssl\""],
    );
    for path in ["/etc/sslx", "/etc", "/srv/a/trial", "/srv/a/b/shop", "/srv//shop", "/srv/./shop"]
    {
        assert_refused(try_create("shop", &mounting(path, true)), &["reads the hostPath"]);
    }

    // The CEL counts on the API server to refuse these first.
    let mut climbing = mounting("/etc/ssl", true);
    climbing["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("a/../../shadow");
    let propagating = |mount| {
        let mut pod = mounting("/etc/ssl", true);
        pod["spec"]["containers"][0]["volumeMounts"][0] = mount;
        pod
    };
    for invalid in [
        mounting("/etc/ssl/../shadow", true),
        climbing,
        propagating(
            json!({"name": "host", "mountPath": "/m", "mountPropagation": "Bidirectional"}),
        ),
        propagating(json!({
            "name": "host", "mountPath": "/m", "mountPropagation": "HostToContainer",
            "readOnly": true, "recursiveReadOnly": "IfPossible",
        })),
    ] {
        assert_eq!(try_create("kube-system", &invalid).code, 422, "{invalid}");
    }
}

fn text_stays_text(node: &Node) {
    let odd = "/srv/'+\"\\E.(a|b)$é\u{2028}\n--- #x: y";
    let policy = format!(
        "[[grant]]\nname = 'odd'\nmatch.namespace = ['shop', \"')+('\"]\nhost_paths = {}\n\
         [[grant]]\nname = {0}\nmatch.namespace = 'shop'\nprivileged = true\nexpires = 2001-01-01",
        json!(odd)
    );
    assert!(export(node, &policy, &[]).stdout.is_ascii());
    apply(node, &policy, &[]);
    assert_passes(try_create("shop", &mounting(odd, true)));
    for near in [odd.replace('.', "x"), odd.replace("(a|b)", "a")] {
        assert_refused(try_create("shop", &mounting(&near, true)), &[]);
    }
    assert_refused(
        try_create("shop", &privileged("web")),
        &["(grant \"/srv/'+", "expired at 2001"],
    );

    let hostile = mounting(&format!("/a\"\n\x1b[2J\u{202e}{}", "b".repeat(9000)), true);
    let shown = "hostPath \"/a\\\"\\n?[2J?bbb";
    assert_refused(try_create("shop", &hostile), &[shown, "ask for a grant of host_paths"]);
    assert_warns(try_create("shop", &workload("Job", &hostile)), &[shown]);
}

fn a_default_of_audit_or_observe_only_warns(node: &Node) {
    for mode in ["audit", "observe"] {
        apply(node, &format!("defaults.mode = '{mode}'"), &[]);
        assert_warns(try_create("shop", &privileged("web")), &["pod \"shop/web\"", "[privileged]"]);
    }
}

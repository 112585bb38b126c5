//! Each helm and kubectl command of the manual that needs no kubelet, and its effect on the cluster.
//! The API server has GKE's limit on priority classes, and OpenShift's API group.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mountwarden_integration::cluster::admission::{GROUP, Request, add_namespace, settle};
use mountwarden_integration::cluster::helm::REPOSITORY;
use mountwarden_integration::cluster::manual::{DESK, Manual, needs_kubelet};
use mountwarden_integration::cluster::{Api, ControlPlane, manifest_path};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{NAMESPACE, in_namespace, items, text};

const AS_ON_GKE: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - { scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical] }
";
const OLD_GRANT: &str = "[[grant]]\nname = 'old'\nmatch.namespace = 'lab'\nprivileged = true\n";

/// A key of the ConfigMap from which the nodes take their policy.
fn delivered(key: &str) -> String {
    text(&Api.get(&in_namespace("configmaps/mountwarden-policy"))["data"][key]).into()
}

fn refusing_binding() -> Value {
    let path = format!("{GROUP}/validatingadmissionpolicybindings/mountwarden-refuse");
    Api.find(&path)["spec"]["validationActions"][0].clone()
}

fn pod_template() -> Value {
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/mountwarden");
    Api.get(&path)["spec"]["template"].take()
}

fn edit_grants(from: &str, to: &str) {
    let file = format!("{DESK}/apps.toml");
    assert_contains(&read(&file), &[from]);
    write(&file, read(&file).replace(from, to));
}

/// Does `work` while the admission Job's pods succeed. `admission.rs` runs them for real.
fn with_jobs(work: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let pods = Api.get(&in_namespace(
                    "pods?labelSelector=job-name&fieldSelector=status.phase=Pending",
                ));
                for name in items(&pods["items"]).map(|pod| text(&pod["metadata"]["name"])) {
                    let status = json!({"status": {"phase": "Succeeded"}});
                    Api.as_admin(
                        "PATCH",
                        &in_namespace(&format!("pods/{name}/status")),
                        Some(&status),
                    );
                }
                std::thread::sleep(std::time::Duration::from_millis(300));
            }
        });
        let _done = Done(&is_done);
        work();
    });
}

fn the_platforms_admit_its_pod(manual: &Manual) {
    let mut pod = pod_template();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        (json!("v1"), json!("Pod"), json!("a"));
    eventually("the quota covers it", || Request::dry_run(NAMESPACE, &pod).send().code == 201);
    pod["spec"]["serviceAccountName"] = json!("default");
    assert_contains(&Request::dry_run("shop", &pod).send().message, &["insufficient quota"]);

    let may_use = |account: &str| {
        let ask = "kubectl -n mountwarden auth can-i use securitycontextconstraints/privileged";
        manual.try_sh(&format!("{ask} --as system:serviceaccount:{account}")).code == Some(0)
    };
    assert!(may_use("mountwarden:mountwarden") && may_use("mountwarden:default"));
    assert!(!may_use("shop:default"));
}

fn the_rollout_enforces_only_what_refuses_nothing(manual: &Manual) {
    manual.sh(&format!(
        "kubectl apply -f {}; kubectl -n edge delete daemonset ingress",
        manifest_path("fleet")
    ));
    manual.add_values("getting-started", "image:", &[("REGISTRY/mountwarden", REPOSITORY)]);
    manual.run("getting-started", "helm install");
    assert_contains(&delivered("chart.toml"), &["\"observe\""]);
    the_platforms_admit_its_pod(manual);

    manual.run("getting-started", "mountwarden suggest");
    manual.set("mode: audit");
    manual.run("getting-started", "helm upgrade");
    assert_contains(&delivered("chart-apps.toml"), &["shop/web/app", "NET_ADMIN"]);

    manual.add_values("fleet", "trial:", &[("worker-1", "wroker-1")]);
    let misspelt = manual.try_change().outcome().unwrap_err();
    assert_contains(
        &misspelt,
        &["warning: \"wroker-1\" in trial.nodes fits no node", "UPGRADE FAILED"],
    );
    manual.add_values("fleet", "trial:", &[]);
    manual.change();
    assert_contains(
        &(delivered("trial-nodes") + &delivered("chart.toml.trial")),
        &["worker-1", "enforce"],
    );

    manual.set("trial:\nmode: enforce");
    edit_grants("NET_ADMIN", "SYS_TIME");
    assert_contains(
        &manual.try_change().outcome().unwrap_err(),
        &["deny  Deployment \"shop/web\""],
    );
    assert_contains(&delivered("chart.toml"), &["\"audit\""]);
    edit_grants("\"SYS_TIME\"]\n", &format!("\"NET_ADMIN\"]\n{OLD_GRANT}"));
    manual.run("getting-started", "check --policy - &&");
    assert_contains(&delivered("chart.toml"), &["\"enforce\""]);
    assert_eq!(delivered("trial-nodes"), "");

    assert_contains(&manual.run("fleet", "mountwarden grants"), &["any part of: old."]);
    edit_grants(OLD_GRANT, "");
    manual.change();
    assert!(!delivered("chart-apps.toml").contains("lab"));
}

fn admission_is_enforced_only_once_it_refuses_nothing(manual: &Manual) {
    manual.sh(&format!("kubectl apply -f {}", manifest_path("fleet")));
    let report = manual.try_run("kubectl-plugin", "mountwarden check", &[]).outcome().unwrap_err();
    assert_contains(&report, &["[host-ports]", "since only admission sees this"]);
    manual.add_values("admission", "admission:", &[]);
    with_jobs(|| drop(manual.change()));
    assert_eq!((refusing_binding(), delivered("admission")), (json!("Warn"), "warn".into()));

    manual.set("admission: {enabled: true}");
    let report = manual.try_change().outcome().unwrap_err();
    assert_contains(&report, &["DaemonSet \"edge/ingress\"", "refused by: admission"]);
    manual.run("admission", "mountwarden suggest");
    with_jobs(|| drop(manual.change()));
    assert_eq!(refusing_binding(), "Deny");
    manual.set("admission: {enabled: false}");
    manual.change();
    assert_eq!(refusing_binding(), Value::Null);
}

fn a_developer_gets_the_policy_in_force(manual: &Manual) {
    write(format!("{DESK}/mesh.toml"), OLD_GRANT);
    manual.run("fleet", "create configmap");
    assert_contains(
        &manual.run("fleet", "describe configmap"),
        &["mountwarden/policy=true", "'lab'"],
    );
    manual.sh(&format!(
        "mkdir -p deploy chart/templates overlays/prod; tee {{deploy,chart/templates,overlays/prod}}/all.yaml <{}
         echo '{{apiVersion: v2, name: web, version: 1.0.0}}' >chart/Chart.yaml
         echo 'resources: [all.yaml]' >overlays/prod/kustomization.yaml",
        manifest_path("fleet")
    ));
    let checked = manual.run("kubectl-plugin", "mountwarden policy policy/");
    assert_contains(&checked, &["chart-mesh@mesh.toml", "2 allowed"]);
    let pod = manual.sh("kubectl -n shop get pods -o jsonpath={.items[0].metadata.name}");
    let rendered = manual.run_with("developers", "kustomize build", &[("POD", &pod)]);
    assert_eq!(rendered.matches("allow  ").count(), 5, "{rendered}");
    manual.run("developers", "rendered.yaml");
    assert_contains(&read(format!("{DESK}/mountwarden.sarif")), &["2.1.0"]);
    assert_contains(&manual.run_with("developers", "describe pod", &[("POD", &pod)]), &["web"]);
    assert_contains(&manual.run("developers", "get events"), &["deployment/web"]);
    manual.sh("cp -r policy new");
    assert_contains(&manual.run("check", "cluster.json"), &["0 denied"]);
}

fn the_exported_policy_refuses_until_it_is_deleted(manual: &Manual) {
    let app = json!({"name": "app", "image": "a", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [app]}});
    write(format!("{DESK}/pod.yaml"), pod.to_string());
    manual.sh("mkdir -p /etc/mountwarden");
    manual.run("admission", "policy export admission");
    settle();
    let refusal = manual.try_run("admission", "pod.yaml", &[]).outcome().unwrap_err();
    assert_contains(&refusal, &["mountwarden refused pod \"shop/web\""]);
    manual.run("admission", "kubectl delete");
    eventually("it admits", || Request::dry_run("shop", &pod).send().code == 201);
}

/// `live_policy.rs` and `knowledge.rs` have a node write these.
fn the_lists_select_what_they_should(manual: &Manual) {
    for (reason, source) in
        [("PolicyViolation", "mountwarden"), ("Refused", "mountwarden"), ("Pulled", "kubelet")]
    {
        let about = json!({"kind": "Pod", "namespace": "shop", "name": "a"});
        let event = json!({"metadata": {"generateName": "a"}, "involvedObject": about, "reason": reason, "source": {"component": source}});
        Api.create("/api/v1/namespaces/shop/events", &event);
    }
    let (audited, ours) =
        (manual.run("getting-started", "get events"), manual.run("fleet", "get events"));
    assert!(audited.contains("PolicyViolation") && !audited.contains("Refused"), "{audited}");
    assert!(ours.contains("Refused") && !ours.contains("Pulled"), "{ours}");
    let row = json!({"apiVersion": "mountwarden.internal/v1", "kind": "NodeGuard", "metadata": {"name": "worker-1"}});
    Api.create(&format!("/apis/mountwarden.internal/v1/namespaces/{NAMESPACE}/nodeguards"), &row);
    let table = manual.run("fleet", "get nodeguards");
    let shown = read(node::checkout().join("docs/fleet.md"));
    let header =
        |text: &str| text.lines().find(|it| it.starts_with("NAME ")).unwrap().replace(' ', "");
    assert_eq!(header(&table), header(&shown));
}

fn reused_values_can_be_emptied_and_may_hold_a_null(manual: &Manual) {
    manual.add_values("fleet", "trial:", &[]);
    manual.set(&format!("image: {{repository: {REPOSITORY}, tag: next}}"));
    manual.run("kubernetes", "helm upgrade");
    assert_eq!(pod_template()["spec"]["containers"][0]["image"], format!("{REPOSITORY}:next"));
    assert_eq!(delivered("trial-nodes"), "worker-1");
    manual.run("fleet", "--reuse-values");
    assert_eq!(delivered("trial-nodes") + &delivered("chart-apps.toml"), "");

    for _twice in 0..2 {
        manual.sh(
            "helm upgrade mountwarden config/chart -n mountwarden --reuse-values --set trial=null",
        );
    }
    manual.run("fleet", "helm get values");
    assert_contains(&read(format!("{DESK}/values.yaml")), &["mode: enforce", "trial: null"]);
    assert_contains(&manual.run("kubernetes", "uninstall=true"), &["successfully rolled out"]);
    assert!(Api.find(&in_namespace("configmaps/mountwarden-policy")).is_null());
}

fn plain_manifests_install_upgrade_and_remove_it(manual: &Manual) {
    let apply = || manual.run("kubernetes", "--prune");
    manual.set("trial:\nadmission: {enabled: true}");
    for tag in ["one", "two"] {
        manual.set(&format!("image: {{repository: {REPOSITORY}, tag: {tag}}}"));
        apply();
        let jobs = manual.sh("kubectl -n mountwarden get jobs -o jsonpath={..image}");
        assert_eq!((jobs, refusing_binding()), (format!("{REPOSITORY}:{tag}"), json!("Deny")));
    }
    manual.set("uninstall: true");
    apply();
    assert_eq!(pod_template()["spec"]["initContainers"][0]["name"], "uninstall");
    manual.run("kubernetes", "delete namespace");
    let left = manual.sh(
        "kubectl get -o name ns,crd,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings",
    );
    assert!(!left.contains("mountwarden"), "{left}");
}

fn follow_the_manual(helm: &str, major: &str) {
    on_node(|node| {
        write("/run/node/admission.yaml", AS_ON_GKE);
        let options = "--admission-control-config-file /run/node/admission.yaml";
        let (Some(manual), Some(mut control_plane)) =
            (Manual::open(helm), ControlPlane::start_with(node, options))
        else {
            return;
        };
        control_plane.start_controllers();
        assert!(manual.sh("helm version --short").starts_with(major));
        let names =
            json!({"kind": "SecurityContextConstraints", "plural": "securitycontextconstraints"});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        Api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &json!({
            "metadata": {"name": "securitycontextconstraints.security.openshift.io"},
            "spec": {"group": "security.openshift.io", "scope": "Cluster", "names": names, "versions": [version]},
        }));
        // With no label for its system, it gets no pod of the chart's that a rollout would wait for.
        Api.create("/api/v1/nodes", &json!({"metadata": {"name": "worker-1"}}));
        ["shop", "edge"].into_iter().for_each(|name| add_namespace(name, json!({})));

        for step in [
            the_rollout_enforces_only_what_refuses_nothing,
            admission_is_enforced_only_once_it_refuses_nothing,
            a_developer_gets_the_policy_in_force,
            the_exported_policy_refuses_until_it_is_deleted,
            the_lists_select_what_they_should,
            reused_values_can_be_emptied_and_may_hold_a_null,
            plain_manifests_install_upgrade_and_remove_it,
        ] {
            step(&manual);
        }
        manual.assert_all_ran(|command| !needs_kubelet(command));
    });
}

#[test]
fn each_command_of_the_manual_has_its_effect_with_helm_3() {
    follow_the_manual("helm@3", "v3.");
}

#[test]
fn each_command_of_the_manual_has_its_effect_with_helm_4() {
    follow_the_manual("helm", "v4.");
}

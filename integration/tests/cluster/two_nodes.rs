//! The manual's own commands on two kubelets, from the install to the removal. No workload that
//! was running may be refused on the way.

use std::time::Instant;

use mountwarden_integration::cluster::api::{items, text};
use mountwarden_integration::cluster::helm::{REPOSITORY, wait_for_status};
use mountwarden_integration::cluster::manual::{DESK, Manual, needs_kubelet};
use mountwarden_integration::cluster::second::{self, SecondWorker};
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::{Shell, assert_contains, read, write};
use serde_json::{Value, json};

use crate::chart::Chart;

const NODES: [&str; 2] = [WORKER_NAME, second::NAME];
const OLD_GRANT: &str = "[[grant]]\nname = 'old'\nmatch.namespace = 'lab'\nprivileged = true\n";

struct Fleet<'a> {
    manual: Manual,
    shells: [&'a dyn Shell; 2],
}

impl Fleet<'_> {
    fn kubectl(&self, words: &str) -> String {
        self.manual.sh(&format!("kubectl {words}"))
    }

    fn wait_for_rows(&self, what: &str, wanted: impl Fn(&Value) -> bool) {
        for node in NODES {
            wait_for_status(node, what, |it| {
                it["guarded"] == true && it["holding"] == false && wanted(it)
            });
        }
    }

    fn wait_on_both(&self, script: &str) {
        for shell in self.shells {
            wait_until(script, || shell.try_sh(script).is_ok());
        }
    }

    /// Replaces web's pod with one on that node.
    fn move_web_to(&self, node: &str) {
        let template = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
        self.kubectl(&format!(
            "-n shop patch deploy web -p '{}'",
            json!({"spec": {"template": template}})
        ));
        self.kubectl("-n shop rollout status deploy web");
    }

    /// Runs a pod once on the first node, and returns why its container ended.
    fn try_privileged(&self, name: &str) -> String {
        self.kubectl(&format!(
            "-n lab run {name} --image=localhost/app:1 --privileged --restart=Never \
             --overrides='{{\"spec\": {{\"nodeName\": \"{WORKER_NAME}\"}}}}' --command -- true"
        ));
        wait_for("its first try", || {
            let pod = Api.get(&format!("/api/v1/namespaces/lab/pods/{name}"));
            let state = &pod["status"]["containerStatuses"][0]["state"];
            let ends = [&state["terminated"], &state["waiting"]].map(|it| text(&it["reason"]));
            ends.into_iter().find(|it| !["", "ContainerCreating"].contains(it)).map(str::to_owned)
        })
    }

    /// Writes through the FUSE sidecar's mount, and finds that in its volume.
    fn use_fuse(&self, word: &str) {
        let script = format!("grep \" /data fuse\" /proc/mounts && echo {word} >/data/{word}");
        let exec = format!("kubectl -n shop exec fuse -c app -- sh -c '{script}'");
        wait_until("FUSE works", || self.manual.try_sh(&exec).code == Some(0));
        assert_eq!(
            self.kubectl(&format!("-n shop exec fuse -c bindfs -- cat /store/{word}")),
            word
        );
    }

    fn assert_nothing_was_refused(&self) {
        for namespace in ["shop", "edge"] {
            let events = Api.get(&format!("/api/v1/namespaces/{namespace}/events"));
            let mut messages = items(&events["items"]).map(|it| text(&it["message"]));
            assert_eq!(messages.find(|it| it.contains("mountwarden refused")), None);
            for shell in self.shells {
                let denials = format!(
                    "journalctl -q MOUNTWARDEN_VERDICT=deny MOUNTWARDEN_NAMESPACE={namespace}"
                );
                assert_eq!(shell.sh(&denials), "");
            }
        }
    }

    fn install_and_audit(&self) {
        let manual = &self.manual;
        for namespace in ["shop", "edge", "lab"] {
            self.kubectl(&format!("create namespace {namespace}"));
        }
        self.kubectl(&format!("apply -f {}", manifest_path("fleet")));
        self.kubectl("-n shop rollout status deploy web");
        manual.add_values("getting-started", "image:", &[("REGISTRY/mountwarden", REPOSITORY)]);
        manual.set("nri: {enabled: true}\nmaxUnavailable: 2");
        manual.run("getting-started", "helm install");
        self.wait_for_rows("it observes", |it| it["mode"] == "observe");
        let pod = self.kubectl("-n mountwarden get pods -o jsonpath={.items[0].metadata.name}");
        let pod = [("POD", &*pod)];
        assert_contains(
            &manual.run_with("getting-started", " logs ", &pod),
            &["guards containerd"],
        );

        write(format!("{DESK}/apps.toml"), OLD_GRANT);
        manual.run("getting-started", "mountwarden suggest");
        manual.set("mode: audit");
        manual.run("getting-started", "helm upgrade");
        self.wait_for_rows("it audits", |it| it["mode"] == "audit");
        assert_contains(&manual.run_with("operations", " exec ", &pod), &["the plugin serves"]);
        assert_contains(&manual.run_with("fleet", " exec ", &pod), &["# No grant is needed"]);

        write(
            format!("{DESK}/mesh.toml"),
            "[[grant]]\nname = 'old'\nmatch.namespace = 'shop'\nfuse = true\n",
        );
        manual.run("fleet", "create configmap");
        self.wait_on_both("test -e /etc/mountwarden/policy.d/chart-mesh@mesh.toml");
        self.kubectl(&format!(
            "patch --local -ojson -f {} -p '{{\"spec\": {{\"nodeName\": \"{}\"}}}}' | kubectl -n shop create -f -",
            manifest_path("fuse"),
            second::NAME
        ));
        self.use_fuse("first");
    }

    fn try_and_enforce(&self) {
        let manual = &self.manual;
        manual.add_values("fleet", "trial:", &[("worker-1", second::NAME)]);
        manual.change();
        wait_for_status(second::NAME, "it is on trial", |it| {
            it["trial"] == true && it["mode"] == "enforce"
        });
        wait_for_status(WORKER_NAME, "it is not", |it| {
            it["trial"] == false && it["mode"] == "audit"
        });
        self.move_web_to(second::NAME);

        manual.set("trial:\nmode: enforce");
        manual.run("getting-started", "check --policy - &&");
        self.wait_for_rows("it enforces", |it| it["mode"] == "enforce" && it["trial"] == false);
    }

    fn revoke(&self) {
        let (manual, file) = (&self.manual, format!("{DESK}/apps.toml"));
        let grants = read(&file);
        // Only the second node would hold this back, until web moved.
        write(&file, grants.replace("NET_ADMIN", "SYS_TIME"));
        assert_contains(&manual.try_change().outcome().unwrap_err(), &["Deployment \"shop/web\""]);
        self.move_web_to(WORKER_NAME);

        assert_contains(&manual.run("fleet", "mountwarden grants"), &["any part of: old."]);
        write(&file, grants.replace(OLD_GRANT, ""));
        manual.change();
        self.wait_on_both("! grep -q lab /etc/mountwarden/policy.d/chart-apps.toml");
        assert_eq!(self.try_privileged("revoked"), "CreateContainerError");
        wait_for_status(WORKER_NAME, "it refuses one", |it| it["refusing"] == 1);
        let events = manual.run("fleet", "source=mountwarden");
        assert_contains(&events, &["Refused", "pod/revoked", "FuseMounted", "pod/fuse"]);
        println!("{events}\n{}", manual.run("fleet", "get nodeguards"));
        self.kubectl("-n lab delete pod revoked");
    }

    fn turn_admission_on(&self) {
        let manual = &self.manual;
        let try_pod = "kubectl -n lab run try --image=a --privileged --dry-run=server";
        manual.run("admission", "mountwarden suggest");
        manual.add_values("admission", "admission:", &[]);
        manual.change();
        wait_until("it warns", || manual.try_sh(try_pod).stderr.contains("would refuse"));
        manual.set("admission: {enabled: true}");
        manual.change();
        wait_until("it refuses", || manual.try_sh(try_pod).stderr.contains("mountwarden refused"));
        self.kubectl("-n edge rollout restart daemonset ingress");
        self.kubectl("-n edge rollout status daemonset ingress");

        let wrong = "helm upgrade mountwarden config/chart -n mountwarden --reuse-values --set policy.bad=grnt=1";
        manual.try_sh(wrong).outcome().unwrap_err();
        assert_contains(&manual.run("admission", " logs "), &["chart-bad.toml:1"]);
        manual.change();
    }

    fn debug(&self) {
        let pod = self.kubectl("-n shop get pods -l app=web -o jsonpath={.items[0].metadata.name}");
        // There is no terminal to attach.
        let fillings = [
            ("POD", &*pod),
            ("worker-1", WORKER_NAME),
            ("busybox", "localhost/app:1"),
            (" -it ", " "),
            ("=baseline", "=baseline -- true"),
            ("=sysadmin", "=sysadmin -- true"),
        ];
        for (namespace, part) in [("shop", "--target=app"), ("kube-system", "debug -it node/")] {
            self.manual.run_with("developers", part, &fillings);
            wait_until("the debug container has run", || {
                Api.get(&format!("/api/v1/namespaces/{namespace}/pods"))
                    .to_string()
                    .contains("\"Completed\"")
            });
        }
        self.kubectl("-n kube-system delete pods --all");
    }

    fn move_to_the_shim(&self) {
        let has_plugin = "grep -q '\"plugin\": {' /var/lib/mountwarden/installed.json";
        self.manual.set("nri: {enabled: false}");
        self.manual.change();
        self.kubectl("-n mountwarden rollout status daemonset/mountwarden");
        self.wait_on_both(&format!(
            "grep -q mountwarden-shim /etc/containerd/config.toml; {has_plugin}"
        ));
        self.wait_for_rows("the older pods are guarded", |it| it["gaps"] == 0);

        let sidecar = || {
            let pod = Api.get("/api/v1/namespaces/shop/pods/fuse");
            text(&pod["status"]["initContainerStatuses"][0]["containerID"])
                .replace("containerd://", "")
        };
        let id = sidecar();
        self.shells[1].sh(&format!("ctr -n k8s.io tasks kill --signal KILL {id}"));
        wait_until("the sidecar is back", || sidecar() != id);
        self.use_fuse("in-an-older-pod");

        self.kubectl("-n shop delete pod fuse");
        wait_until("the second node drops the plugin", || {
            self.shells[1].try_sh(&format!("! {has_plugin}")).is_ok()
        });
        self.shells[0].sh(has_plugin);
        self.move_web_to(second::NAME);
        self.kubectl("-n edge rollout restart daemonset ingress");
        self.kubectl("-n edge rollout status daemonset ingress");
        self.wait_on_both(&format!("! {has_plugin} && ! systemctl is-active mountwarden-nri"));
        self.wait_for_rows("the shim guards all", |it| it["gaps"] == 0 && it["reason"] == "");
    }

    fn uninstall(&self) {
        self.manual.run("kubernetes", "uninstall=true");
        self.wait_on_both(
            "test ! -e /opt/mountwarden/bin/mountwarden; systemctl start mountwarden-leftovers",
        );
        self.shells[1].sh("test -L /opt/mountwarden/bin/mountwarden-shim");
        self.kubectl("-n shop exec deploy/web -- true");
        self.assert_nothing_was_refused();
        self.kubectl("delete namespace shop edge lab mountwarden");
        self.wait_on_both("test -z \"$(find /opt /var/lib /etc/systemd/system -maxdepth 2 -name 'mountwarden*')\"");
    }
}

#[test]
fn no_running_workload_is_refused_from_the_install_to_the_removal() {
    alone_on_bare_worker(|worker| {
        if worker.engine() != Engine::Containerd
            || worker.try_sh("test -S /run/nri/nri.sock").is_err()
        {
            return not_on_this_guest("it needs a containerd that has NRI on");
        }
        let (started, tree) = (Instant::now(), checkout());
        let second = SecondWorker::join(worker);
        Api.kubectl(&["delete", "namespace", "mountwarden", "--ignore-not-found"]).unwrap();
        let _chart = Chart::build(worker, &tree, &built_programs(), env!("CARGO_PKG_VERSION"));
        second.import("/var/tmp/chart.tar");
        let fleet = Fleet { manual: Manual::open("helm").unwrap(), shells: [worker, &second] };
        for (name, step) in [
            ("the rollout", Fleet::install_and_audit as fn(&_)),
            ("a trial", Fleet::try_and_enforce),
            ("a revocation", Fleet::revoke),
            ("admission", Fleet::turn_admission_on),
            ("debugging", Fleet::debug),
            ("the move from NRI", Fleet::move_to_the_shim),
            ("the removal", Fleet::uninstall),
        ] {
            step(&fleet);
            fleet.assert_nothing_was_refused();
            println!("{name} was done after {} s", started.elapsed().as_secs());
        }
        fleet.manual.assert_all_ran(needs_kubelet);
    });
}

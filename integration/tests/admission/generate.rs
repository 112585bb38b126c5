//! Policies and valid pods, drawn from words that are few enough to meet often.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::objects::{WORKLOADS, pod, workload};

const NAMESPACES: [&str; 4] = ["shop", "shop-eu", "eu", "kube-system"];

/// Each as the API server and `check` are given it.
pub fn namespaces() -> Vec<Value> {
    let labels =
        [json!({"tier": "infra"}), json!({"tier": "web", "a.io/team": ""}), json!({}), json!({})];
    let object = |(name, labels)| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    NAMESPACES.iter().zip(labels).map(object).collect()
}

pub struct Draw {
    random: Rng,
    /// One in this many optional fields is set.
    rarity: u32,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), rarity: 1 }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn pick(&mut self, choices: Value) -> Value {
        self.random.choice(choices.as_array().unwrap()).unwrap().clone()
    }

    /// Some of the fields, each with one of its choices.
    fn fields(&mut self, choices: Value) -> Map<String, Value> {
        let Value::Object(choices) = choices else { unreachable!() };
        let field = |(key, choices)| self.one_in(self.rarity).then(|| (key, self.pick(choices)));
        choices.into_iter().filter_map(field).collect()
    }

    pub fn policy(&mut self, profile: &str) -> String {
        let mode = if self.one_in(8) { "audit" } else { "enforce" };
        let propagation = self.pick(json!(["none", "host-to-container", "bidirectional"]));
        let builtin = !self.one_in(4);
        let defaults = format!(
            "builtin = {builtin}\n[defaults]\nmode = '{mode}'\nprofile = '{profile}'\n\
             propagation = {propagation}\n"
        );
        (0..10).map(|number| self.grant(number)).fold(defaults, |text, grant| text + &grant)
    }

    fn grant(&mut self, number: usize) -> String {
        self.rarity = 4;
        let mut matches = self.fields(json!({
            "pod": ["web", "web-*", "*-*-*", ["db-0", "db-1"], "*b*", "db-1-*"],
            "container": ["app", "s*", ["app", "side"]],
            "image": [
                "docker.io/library/nginx:latest", "docker.io/library/*", "docker.io/team/app:1",
                "*@sha256:*", "docker.io/library/nginx@*", "localhost/*:latest", "reg.example:5000/app:latest",
            ],
        }));
        let namespace =
            json!(["shop", "shop*", "*eu", "*", "s*-*u", "*o*", ["eu", "shop-eu"], "sho"]);
        let by_label = self.one_in(4);
        if !by_label || self.one_in(3) {
            matches.insert("namespace".into(), self.pick(namespace));
        }
        if by_label {
            let label = self.pick(json!(["tier", "tier", "'a.io/team'"]));
            let values = self.pick(json!(["infra", "*", "", ["web", "i*a"], "we"]));
            matches.insert(format!("namespace_labels.{}", label.as_str().unwrap()), values);
        }
        let mut keys = self.fields(json!({
            "expires": ["2001-01-01", "2999-01-01"],
            "propagation": ["none", "host-to-container", "bidirectional"],
            "capabilities": ["NET_ADMIN", "NET_RAW", "ALL", ["CHOWN", "SYS_ADMIN"], "NET_BIND_SERVICE"],
            "host_namespaces": ["network", "pid", ["ipc", "mount"]],
            "host_paths": ["/", "/srv", "/srv/*/logs", "/var/run/app", "/usr/lib", "/*", "/srv/{namespace}"],
            "make_writable": ["/srv/shop/logs", "/run/app/*.log"],
            "sysctls": ["net.core.*", "kernel.msgmax", "net/ipv4/*"],
            "fuse": [true],
            "own_volumes": [true],
            "devices": ["/dev/net/tun", "/dev/tty*", ["/dev/*", "/dev/{namespace}/*"]],
            "node_sysctls.'vm.max_map_count'": [9, 10, 1000],
            "waive": [
                "host-ports", "probe-host", "unmasked-proc", "security-module", "unconfined-seccomp",
                "volume-types", "run-as-root", "privilege-escalation", "seccomp",
            ],
        }));
        self.rarity = 9;
        keys.extend(self.fields(json!({
            "mode": ["enforce", "audit", "observe"],
            "profile": ["restricted", "baseline", "baseline", "privileged"],
            "privileged": [true],
        })));
        let access = ["write = false", "write = false", "write = true", "make_writable = true"];
        let access = self.random.choice(access).unwrap();
        let keys = keys.iter().map(|(key, value)| match key.as_str() {
            "host_paths" => format!("{key} = {{ path = {value}, {access} }}\n"),
            _ => format!("{key} = {value}\n"),
        });
        let matches = matches.iter().map(|(key, value)| format!("match.{key} = {value}\n"));
        format!("[[grant]]\nname = 'g{number}'\n{}", String::from_iter(matches.chain(keys)))
    }

    /// A pod or a workload, with its namespace set.
    pub fn object(&mut self) -> Value {
        self.rarity = [5, 10, 25][self.random.usize(..3)];
        let name = self.pick(json!(["web", "web-1", "db", "db-0"]));
        let mut object = pod(name.as_str().unwrap(), Value::Null);
        object["spec"] = if self.one_in(15) { self.windows_spec() } else { self.linux_spec() };
        let apparmor = "container.apparmor.security.beta.kubernetes.io/app";
        let mut annotations = self.fields(json!({
            "mountwarden/fuse": ["*", "app", "x,\u{a0}side , y", "ap p,,apps", ""],
            "mountwarden/own-paths": ["/data", "app:/data/", "side : //data, /dev/shm", "/x/../data,data", ":/dev/shm"],
            "mountwarden/devices": [
                "/dev/net/tun", "app:/dev/ttyUSB0,\u{a0}/dev/./shop/a:b", "side:/dev/kvm", "/dev/,/dev/../dev/a,/etc,tun",
                "/dev/kvm,".repeat(250),
            ],
            "mountwarden/sysctls": [
                "net.core.somaxconn=9", "net/ipv4/tcp_rmem = 1 2 3", "kernel.msgmax=9,vm.max_map_count=010",
                "vm.max_map_count=9", "kernel.core_pattern=|a=b", "net.core.rmem_max=9", "vm.max_map_count=-1,a,net..b=1,net.c=",
            ],
            apparmor: ["unconfined", "runtime/default", "localhost/x", ""],
        }));
        // The API server wants the two to agree.
        if object.to_string().contains("appArmorProfile") || object["spec"]["os"].is_object() {
            annotations.remove(apparmor);
        }
        object["metadata"]["annotations"] = annotations.into();
        if self.one_in(4) {
            // `check` takes only the kinds that have a controller.
            let kinds = Vec::from_iter(WORKLOADS.into_iter().filter(|kind| *kind != "PodTemplate"));
            let kind = self.random.choice(kinds).unwrap();
            object = workload(kind, &object);
            match kind {
                "StatefulSet" => object["spec"]["replicas"] = self.pick(json!([0, 1, 2, 3])),
                "Job" if self.random.bool() => {
                    object["spec"]["completionMode"] = json!("Indexed");
                    object["spec"]["completions"] = json!(2);
                }
                _ => {}
            }
        }
        object["metadata"]["namespace"] = self.pick(json!(NAMESPACES));
        object
    }

    fn windows_spec(&mut self) -> Value {
        let context = json!({"runAsNonRoot": self.random.bool()});
        let mut spec = json!({"os": {"name": "windows"}, "securityContext": context});
        spec["containers"] = json!([{"name": "app", "image": "app"}]);
        if self.random.bool() {
            let holder = if self.random.bool() { &mut spec } else { &mut spec["containers"][0] };
            holder["securityContext"]["windowsOptions"] = json!({"hostProcess": true});
            spec["hostNetwork"] = json!(true);
        }
        spec
    }

    /// What both a pod and a container can set.
    fn security_context(&mut self) -> Map<String, Value> {
        let profiles = json!([
            {"type": "Unconfined"}, {"type": "RuntimeDefault"},
            {"type": "Localhost", "localhostProfile": "x"},
        ]);
        self.fields(json!({
            "runAsUser": [0, 1000],
            "runAsNonRoot": [true, false],
            "seccompProfile": profiles,
            "appArmorProfile": profiles,
            "seLinuxOptions": [{"type": "spc_t"}, {"type": "container_t"}, {"user": "u"}, {"role": "r"}, {"level": "s0"}],
        }))
    }

    fn linux_spec(&mut self) -> Value {
        let mut spec =
            self.fields(json!({"hostNetwork": [true], "hostPID": [true], "hostIPC": [true]}));
        let shares = !spec.is_empty();
        let user_namespace = !shares && self.one_in(5);
        spec.extend(user_namespace.then(|| ("hostUsers".into(), json!(false))));
        let mut spec = Value::from(spec);

        let is_hardened = self.random.bool();
        let mut context = Map::new();
        if is_hardened {
            context.insert("runAsNonRoot".into(), json!(true));
            context.insert("seccompProfile".into(), json!({"type": "RuntimeDefault"}));
        }
        context.extend(self.security_context());
        if !shares && self.one_in(self.rarity) {
            let names = json!([
                "net.core.somaxconn",
                "kernel.msgmax",
                "net.ipv4.tcp_rmem",
                "net/ipv4/tcp_rmem"
            ]);
            context.insert("sysctls".into(), json!([{"name": self.pick(names), "value": "1"}]));
        }
        spec["securityContext"] = context.into();

        let mut source = self.pick(json!([
            {"emptyDir": {}}, {}, {"secret": {"secretName": "s"}}, {"nfs": {"server": "s", "path": "/"}},
            {"persistentVolumeClaim": {"claimName": "c"}}, {"persistentVolumeClaim": {"claimName": "c", "readOnly": true}},
        ]));
        if self.one_in(3) {
            source = json!({"hostPath": {"path": self.pick(json!([
                "/", "/srv", "/srvx", "//srv/./shop/", "srv/eu", "/srv/shop/logs", "/srv/a/b/logs", "/run/app",
                "/var/run/app/a.log", "/var/runs", "/lib/modules", "/dev/shm", "/var",
                "/opt/local-path-provisioner/pvc-1_shop_data",
            ]))}});
        }
        source["name"] = json!("data");
        spec["volumes"] = json!([source]);

        let mut container = |name, port| self.container(name, port, is_hardened, user_namespace);
        let [app, side, mut setup] =
            [container("app", 80), container("side", 81), container("setup", 82)];
        spec["containers"] = if self.one_in(3) { json!([app, side]) } else { json!([app]) };
        if self.one_in(4) {
            setup["restartPolicy"] = json!("Always");
            spec["initContainers"] = json!([setup]);
        }
        spec
    }

    fn container(
        &mut self,
        name: &str,
        port: u16,
        is_hardened: bool,
        user_namespace: bool,
    ) -> Value {
        let mut context = self.security_context();
        context.extend(self.fields(json!({"privileged": [true, true, false]})));
        if user_namespace && self.random.bool() {
            context.insert("procMount".into(), self.pick(json!(["Unmasked", "Default"])));
        }
        let mut context = Value::from(context);
        let is_privileged = context["privileged"] == true;
        context["capabilities"] =
            Value::from(self.fields(json!({"drop": [["ALL"], ["all"], ["NET_RAW"]]})));
        if is_hardened && !is_privileged {
            context["allowPrivilegeEscalation"] = json!(false);
            context["capabilities"]["drop"] = json!(["ALL"]);
        }
        if self.one_in(4) {
            context["capabilities"]["add"] = self.pick(json!([
                ["NET_ADMIN"],
                ["net_admin"],
                ["CAP_NET_ADMIN"],
                ["NET_RAW"],
                ["net_raw"],
                ["chown"],
                ["ALL"],
                ["CHOWN", "SYS_ADMIN"],
                ["NET_BIND_SERVICE"],
                ["net_bind_service"],
                ["CHOWN"],
            ]));
        }

        let handlers = json!([
            {"httpGet": {"port": 80}}, {"httpGet": {"port": 80, "host": "a.invalid"}},
            {"tcpSocket": {"port": 80, "host": "a.invalid"}},
        ]);
        let probe =
            self.random.choice(["livenessProbe", "readinessProbe", "startupProbe"]).unwrap();
        let hook = json!({"httpGet": {"port": 80, "host": "a.invalid"}});
        let mut container = Value::from(self.fields(json!({
            "ports": [[{"containerPort": port}], [{"containerPort": port, "hostPort": port}]],
            probe: handlers,
            "lifecycle": [{"postStart": hook}, {"preStop": hook}, {"preStop": {"exec": {"command": ["a"]}}}],
        })));
        if !self.one_in(4) {
            let mut mount = self.pick(json!([{}, {}, {}, {"subPath": "logs"}, {"subPath": "run/app"}, {"subPathExpr": "$(A)"}]));
            mount["name"] = json!("data");
            mount["mountPath"] = self.pick(json!(["/data", "/dev/shm"]));
            mount["readOnly"] = json!(self.random.bool());
            mount["mountPropagation"] = match self.one_in(self.rarity) {
                _ if is_privileged => self.pick(json!(["Bidirectional", "None"])),
                true => json!("HostToContainer"),
                false => Value::Null,
            };
            container["volumeMounts"] = json!([mount]);
        }
        let digest = format!("@sha256:{}", "a".repeat(64));
        container["image"] = self.pick(json!([
            "nginx",
            "nginx:1",
            "docker.io/nginx",
            "index.docker.io/library/nginx",
            "team/app:1",
            "localhost/app",
            "reg.example:5000/app",
            format!("nginx{digest}"),
            format!("nginx:1{digest}"),
        ]));
        container["name"] = json!(name);
        container["securityContext"] = context;
        container
    }
}

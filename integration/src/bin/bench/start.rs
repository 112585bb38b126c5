//! What a verdict adds to a container's start, on the spec that containerd gives a hardened pod.

use mountwarden_integration::node::{BIN, checkout, tool};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::measure::{Call, NOTHING, ONLY_EXEC, Target, alone, beside, medians, time_calls};

const ROUNDS: usize = 2000;

/// A copy of a running container's bundle.
struct Sample {
    dir: String,
}

impl Sample {
    fn of(app: &RunningContainer, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let (dir, mut spec) = (format!("/run/node/bundles/{name}"), app.spec());
        change(&mut spec);
        write(format!("{dir}/config.json"), spec.to_string());
        let state = json!({"id": app.id, "pid": app.pid(), "bundle": dir});
        write(format!("{dir}/state.json"), state.to_string());
        Self { dir }
    }

    fn create(&self, program: &str) -> Call {
        let dir = &self.dir;
        Call::new(&format!(
            "{program} --root /run/runc --log {dir}/log.json --log-format json \
             create --bundle {dir} --pid-file {dir}/init.pid id"
        ))
    }

    fn shim(&self) -> Call {
        self.create(&format!("{BIN}/mountwarden-shim"))
    }

    fn with_state(&self, line: &str) -> Call {
        Call::new(line).reading(&format!("{}/state.json", self.dir))
    }

    fn hook(&self) -> Call {
        self.with_state(&format!("{BIN}/mountwarden-hook create-runtime"))
    }
}

/// In files of 1,000, of which the last grant is the tenant's.
fn set_grants(count: usize) {
    sh("rm -rf /etc/mountwarden/policy.d");
    let grant = |number| {
        let namespace =
            if number == count - 1 { "tenant".into() } else { format!("team-{number}") };
        format!(
            "[[grant]]\nname = \"grant-{number}\"\nmatch = {{ namespace = \"{namespace}\", pod = \"w*\" }}\n\
             capabilities = [\"SYS_NICE\"]\nhost_paths = [{{ path = \"/srv/{namespace}\" }}]\n\n"
        )
    };
    for first in (0..count).step_by(1000) {
        let text: String = (first..count.min(first + 1000)).map(grant).collect();
        write(format!("/etc/mountwarden/policy.d/{first}.toml"), text);
    }
}

pub fn run(node: &Node) {
    let engine = Containerd::start(node);
    let pod = engine.pod(Pod::via(Way::Bare));
    let app = pod.start(&Container::hardened());
    write("/etc/mountwarden/node.toml", format!("runtime = \"{NOTHING}\"\n"));
    node.set_policy("version = 1\n\n[defaults]\nmode = \"enforce\"\n");
    let plain = Sample::of(&app, "plain", |_| {});
    let (shim, hook) = (plain.shim(), plain.hook());
    let (only_exec, nothing) = (plain.create(ONLY_EXEC), plain.with_state(NOTHING));
    let against_floor = |what, call: &Call, floor: &Call, most| {
        let times = time_calls(ROUNDS, [call, floor]);
        beside(what, times, "ms", most);
        times[0]
    };

    against_floor("shim, an allowed create", &shim, &only_exec, Target::None);
    against_floor("hook, nothing to mount", &hook, &nothing, Target::None);
    peers(&app, &plain);
    for (what, call) in [("shim, peak memory", &shim), ("hook, peak memory", &hook)] {
        alone(what, call.peak_mebibytes(), "MiB", Target::AtMost(4.0));
    }

    let [few, many] = [20, 200].map(|count| with_volumes(&pod, &app, count).shim());
    let linear = Target::AtMost(10.0);
    beside("shim, 200 volumes beside 20", time_calls(ROUNDS / 4, [&many, &few]), "ms", linear);
    beside("  their peak memory", [&many, &few].map(Call::peak_mebibytes), "MiB", linear);

    set_grants(1000);
    let usual = against_floor("shim, 1,000 grants", &shim, &only_exec, Target::None);
    let usual_peak = shim.peak_mebibytes();
    alone("  its peak memory", usual_peak, "MiB", Target::AtMost(4.0));
    let [recompiling] = medians(20, |_| {
        sh("echo >>/etc/mountwarden/policy.d/0.toml");
        shim.once()
    });
    alone("  the first start after a change", recompiling, "ms", Target::None);
    set_grants(10_000);
    let [tenfold, _] = time_calls(ROUNDS / 4, [&shim, &only_exec]);
    beside("shim, 10,000 grants beside 1,000", [tenfold, usual], "ms", linear);
    beside("  their peak memory", [shim.peak_mebibytes(), usual_peak], "MiB", linear);
    pod.delete();
}

fn with_volumes(pod: &RunningPod, app: &RunningContainer, count: usize) -> Sample {
    Sample::of(app, &format!("volumes-{count}"), |spec| {
        for number in 0..count {
            let source = format!("{}/volumes/kubernetes.io~configmap/v{number}", pod.dir);
            std::fs::create_dir_all(&source).unwrap();
            let (at, options) = (format!("/mnt/{number}"), ["rbind", "rprivate", "ro"]);
            let bind =
                json!({"type": "bind", "source": source, "destination": at, "options": options});
            spec["mounts"].as_array_mut().unwrap().push(bind);
        }
    })
}

type Peer<'a> = &'a dyn Fn(&Sample) -> Call;

/// They are timed only once they have refused what the hook refuses.
fn peers(app: &RunningContainer, plain: &Sample) {
    let dir = "/run/node/peers";
    sh(&format!("cp -r '{}' {dir}", checkout().join("integration/peers").display()));
    let jq = |sample: &Sample| sample.with_state(&format!("{dir}/hook.sh"));
    let opa = |sample: &Sample| {
        let query = "eval --fail-defined data.verdict.deny";
        Call::new(&format!("{dir}/opa {query} -d {dir}/verdict.rego -i {}/config.json", sample.dir))
    };
    let mut peers: Vec<(_, Peer)> = vec![("a shell and jq hook", &jq)];
    if let Some(program) = tool("opa") {
        std::os::unix::fs::symlink(program, format!("{dir}/opa")).unwrap();
        peers.push(("opa eval", &opa));
    }
    let breaches = [
        ("/process/capabilities", json!({"bounding": ["CAP_SYS_ADMIN"]})),
        ("/linux/namespaces", json!([{"type": "mount"}])),
        ("/linux/maskedPaths", json!([])),
        ("/mounts/0", json!({"type": "bind", "source": "/etc", "destination": "/mnt"})),
        ("/mounts/0/options", json!(["rshared"])),
    ];
    for (name, peer) in peers {
        for (pointer, value) in &breaches {
            let sample = Sample::of(app, "breach", |spec| {
                *spec.pointer_mut(pointer).unwrap() = value.clone()
            });
            assert_eq!(
                [sample.hook(), peer(&sample)].map(|call| call.try_once().0),
                [false; 2],
                "{pointer}"
            );
        }
        let times = time_calls(100, [&peer(plain), &plain.hook()]);
        beside(&format!("{name} beside the hook"), times, "ms", Target::None);
    }
}

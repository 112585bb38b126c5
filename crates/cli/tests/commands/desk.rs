//! A scratch directory with a policy in `etc`, and the real program run in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Desk(TempDir);

#[derive(Debug)]
pub struct Finished {
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("etc/policy.toml", "version = 1\n");
        // Keeps the machine's own settings out.
        desk.write("etc/node.toml", "");
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
        self.chmod(name, 0o644);
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// Runs `mountwarden WORDS` under caps on memory and CPU time, and expects this exit status.
    #[track_caller]
    pub fn run(&self, words: &str, status: i32) -> Finished {
        let output = Command::new("timeout")
            .args(["--signal=KILL", "120", "prlimit", "--cpu=30", &format!("--as={}", 256 << 20)])
            .arg(env!("CARGO_BIN_EXE_mountwarden"))
            .args(words.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let finished = Finished { stdout: text(output.stdout), stderr: text(output.stderr) };
        assert_eq!(output.status.code(), Some(status), "{words}: {finished:?}");
        finished
    }

    /// `check`, under the policy in `etc`.
    #[track_caller]
    pub fn check(&self, words: &str, status: i32) -> Finished {
        self.run(&format!("check --policy etc {words}"), status)
    }
}

impl Finished {
    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// An ordinary container of the pod `shop/web`.
pub fn plain() -> Value {
    let base = include_str!("../../../../config/containerd/base-runtime-spec.json");
    let mut spec: Value = serde_json::from_str(base).unwrap();
    spec["annotations"] = json!({
        "io.kubernetes.cri.container-type": "container",
        "io.kubernetes.cri.container-name": "app",
        "io.kubernetes.cri.sandbox-namespace": "shop",
        "io.kubernetes.cri.sandbox-name": "web",
        "io.kubernetes.cri.sandbox-uid": "uid-1",
    });
    spec
}

pub fn bind(source: &str, destination: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind"]})
}

pub fn binding(source: &str, destination: &str) -> Value {
    let mut spec = plain();
    spec["mounts"].as_array_mut().unwrap().push(bind(source, destination));
    spec
}

pub fn net_admin() -> Value {
    let mut spec = plain();
    spec["process"]["capabilities"]["ambient"] = json!(["CAP_NET_ADMIN"]);
    spec
}

pub fn grant(allows: &str) -> String {
    format!("[[grant]]\nname = 'test'\nmatch.namespace = 'shop'\n{allows}\n")
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

//! A pod and its containers, as the API server shows them.

use serde_json::Value;

use super::api::{Api, is_ready, items, text};
use super::{Engine, Namespace, wait_for, wait_until};
use crate::shell::{Outcome, Shell};

pub struct Pod<'a> {
    pub(super) namespace: &'a Namespace,
    pub name: String,
}

impl Pod<'_> {
    /// `null` while there is no such pod.
    pub fn get(&self) -> Value {
        Api.find(&self.namespace.path(&format!("pods/{}", self.name)))
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until(&format!("{} is ready", self.name), || is_ready(&self.get()));
    }

    /// Waits for `Succeeded` or `Failed`.
    #[track_caller]
    pub fn final_phase(&self) -> String {
        wait_for(&format!("the end of {}", self.name), || {
            let phase = text(&self.get()["status"]["phase"]).to_owned();
            ["Succeeded", "Failed"].contains(&phase.as_str()).then_some(phase)
        })
    }

    /// Waits for a warning event that has `part`, and returns its message.
    #[track_caller]
    pub fn warning(&self, part: &str) -> String {
        self.event("type=Warning", part)
    }

    /// The same for any event that fits the field selector `fields`.
    #[track_caller]
    pub fn event(&self, fields: &str, part: &str) -> String {
        let query = format!("events?fieldSelector={fields},involvedObject.name={}", self.name);
        wait_for(&format!("an event of {} with {part:?}", self.name), || {
            let events = Api.get(&self.namespace.path(&query));
            let mut messages = items(&events["items"]).map(|event| text(&event["message"]));
            messages.find(|message| message.contains(part)).map(str::to_owned)
        })
    }

    /// Where one of its emptyDirs is on the worker.
    pub fn empty_dir(&self, volume: &str) -> String {
        format!("{}/volumes/kubernetes.io~empty-dir/{volume}", self.dir())
    }

    pub fn dir(&self) -> String {
        format!("/var/lib/kubelet/pods/{}", text(&self.get()["metadata"]["uid"]))
    }

    pub fn container(&self, name: &str) -> Container<'_> {
        Container { pod: self, name: name.into() }
    }

    /// Returns once the kubelet has stopped it and cleaned up.
    #[track_caller]
    pub fn delete(&self) {
        self.namespace.kubectl(&["delete", "pod", &self.name]).unwrap();
    }
}

pub struct Container<'a> {
    pod: &'a Pod<'a>,
    pub name: String,
}

/// Through `kubectl exec`.
impl Shell for Container<'_> {
    fn try_sh(&self, script: &str) -> Outcome {
        let exec = ["exec", &self.pod.name, "-c", &self.name, "--", "sh", "-euc", script];
        self.pod.namespace.kubectl(&exec)
    }
}

impl Container<'_> {
    pub fn status(&self) -> Value {
        let pod = self.pod.get();
        ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"]
            .iter()
            .flat_map(|list| items(&pod["status"][list]))
            .find(|status| status["name"] == self.name)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until it runs as another container than `earlier`, and returns the engine's id.
    #[track_caller]
    pub fn running_after(&self, earlier: &str) -> String {
        wait_for(&format!("a start of {}/{}", self.pod.name, self.name), || {
            let status = self.status();
            let id = text(&status["containerID"]).rsplit('/').next().unwrap();
            (status["state"]["running"].is_object() && id != earlier).then(|| id.to_owned())
        })
    }

    #[track_caller]
    pub fn running(&self) -> String {
        self.running_after("")
    }

    /// Waits until it runs, and has a FUSE mount at `path` that answers.
    #[track_caller]
    pub fn wait_for_fuse(&self, path: &str) {
        self.running();
        let probe = format!("grep ' {path} fuse' /proc/mounts; stat -f {path}");
        wait_until(&format!("{} has FUSE at {path}", self.name), || self.try_sh(&probe).is_ok());
    }

    /// Kills it, and waits until the kubelet has started it again.
    #[track_caller]
    pub fn restart(&self) {
        let id = self.running();
        Engine::of_guest().kill(&id, "KILL");
        self.running_after(&id);
    }

    /// Waits until it has ended, and returns the `exitCode`, `reason` and `message`.
    #[track_caller]
    pub fn ended(&self) -> Value {
        wait_for(&format!("the end of {}/{}", self.pod.name, self.name), || {
            Some(self.status()["state"]["terminated"].clone()).filter(Value::is_object)
        })
    }

    /// Waits until it has completed, or else says why not. containerd shows a runtime's refusal as
    /// the container's end. CRI-O and NRI leave the container waiting.
    #[track_caller]
    pub fn completion(&self) -> Result<(), String> {
        let state = wait_for(&format!("the fate of {}/{}", self.pod.name, self.name), || {
            let state = &self.status()["state"];
            let is_refused = state["waiting"]["reason"] == "CreateContainerError";
            Some(state[if is_refused { "waiting" } else { "terminated" }].clone())
                .filter(Value::is_object)
        });
        if state["reason"] == "Completed" { Ok(()) } else { Err(state.to_string()) }
    }

    /// Waits until its start has failed, and returns why.
    #[track_caller]
    pub fn refusal(&self) -> String {
        self.completion().unwrap_err()
    }

    #[track_caller]
    pub fn logs(&self) -> String {
        let log = format!("pods/{}/log?container={}", self.pod.name, self.name);
        Api.try_get(&self.pod.namespace.path(&log)).unwrap()
    }
}

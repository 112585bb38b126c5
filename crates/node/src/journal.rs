//! Writes to journald, or to syslog where there is none. A log that is full or gone costs the
//! entry and nothing else.

use std::io;
use std::os::unix::net::UnixDatagram;

use mountwarden_policy::{
    Allowance, Identity, Keyword, Rule, Verdict, ascii_json, printable, shortened,
};

use crate::cluster::link::{self, Message, PodEvent};
use crate::{Record, counters};

pub const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
pub const SYSLOG_SOCKET: &str = "/dev/log";
const MAX_MESSAGE_CHARS: usize = 16 << 10;
const MAX_NAME_CHARS: usize = 512;

const ERROR: u8 = 3;
const WARNING: u8 = 4;
const NOTICE: u8 = 5;
const INFO: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub name: &'static str,
    pub message_id: &'static str,
    priority: u8,
    verdict: Option<Verdict>,
    /// Whether the pod asked for what it could also have had by policy.
    is_asked_for: bool,
}

impl Event {
    pub const DENIED: Self =
        Self::new("denied", "ac1e8b1d6c8e4d4189a400e45a46cff9", WARNING).with(Verdict::Deny);
    pub const AUDITED: Self =
        Self::new("audited", "dd42ace4c20849bb9399868f76146dcf", NOTICE).with(Verdict::Audit);
    /// Refused because its spec could not be read or its plan not carried out.
    pub const FAILED: Self =
        Self::new("failed", "5b3bdb7ae14a4fd6b424f24d4d77f747", ERROR).with(Verdict::Deny);
    pub const WARNED: Self = Self::new("warned", "8eeb70dae3194c1b91272a81ae17506f", WARNING);
    pub const CONFIG_WRONG: Self =
        Self::new("config-wrong", "306f3a6451bf4816bce320f12993f9d8", ERROR);
    /// One of our own files is not as it was written.
    pub const DAMAGED: Self = Self::new("damaged", "7d1c5e83b6f04a29a4e7c0935b8d62f1", ERROR);
    pub const POLICY_CHANGED: Self =
        Self::new("policy-changed", "4c0f6d1e9a7b4e52b3d8a61f27c95e04", NOTICE);
    pub const POLICY_HELD: Self =
        Self::new("policy-held", "e5b7a2c94d1f4c07a8360f9b72d41e6c", WARNING);
    pub const OVERLAID: Self = Self::new("overlaid", "b90372c14640483ea405afdc5ca17a40", INFO);
    pub const SEEDED: Self = Self::new("seeded", "b1ddbaad8c1d4b5c8aaa5c6b24d14d68", INFO);
    pub const COLLECTING: Self = Self::new("collecting", "2905293cc9044eaaa93e43084474715d", INFO);
    pub const PRUNED: Self = Self::new("pruned", "8b0853b883b24d6eb04fd3c98b1a9078", NOTICE);
    pub const MADE_WRITABLE: Self =
        Self::new("made-writable", "e8fb1489f6cf4362901ea190939e2530", INFO);
    pub const VOLUME_OWNED: Self =
        Self::new("volume-owned", "3a9d61c07f5e4b8e92c4d1f6b0a87e35", INFO);
    pub const SYSCTL_SET: Self = Self::new("sysctl-set", "c58e2f7a14b04d6390ae7b3c5d91f248", INFO);
    pub const LIMIT_RAISED: Self =
        Self::new("limit-raised", "71b4e9d3a6c24f05b8d7205e9c3fa164", NOTICE);
    pub const DEVICE_GIVEN: Self =
        Self::new("device-given", "f2067c5b8e3a49d1a5b96c48d07e13fb", INFO);
    pub const FUSE_MOUNTED: Self =
        Self::new("fuse-mounted", "8669637fbb774cd894ceba3a56ce0f8a", INFO);
    pub const FUSE_REFUSED: Self =
        Self::new("fuse-refused", "d90e716529e64ace9822f4df7f14fb07", WARNING).with(Verdict::Deny);
    pub const FUSE_ABORTED: Self =
        Self::new("fuse-aborted", "16d54c9f78ac446a8d41fd35e8bace07", WARNING);
    pub const HEALED: Self = Self::new("healed", "b9ef82aa56084953b5483394116145fa", NOTICE);
    pub const VOLUME_UNWELL: Self =
        Self::new("volume-unwell", "99f0576e9f2c430cb564b16ab110e6ab", WARNING);
    pub const LEAK_REMOVED: Self =
        Self::new("leak-removed", "557bd10b8575437088bbb6693417354e", NOTICE);
    pub const NRI_CONNECTED: Self =
        Self::new("nri-connected", "0f6b1c52d7e84a3fb9a45c8e21d07a63", NOTICE);
    pub const NRI_AWAY: Self = Self::new("nri-away", "c3a97e04b15d4f28866e2b7d9f4a10c5", ERROR);
    /// Found running without the hook, and judged late.
    pub const MISSED: Self = Self::new("missed", "6e2d84f9a0c74b1d93f7158ac4be6d02", INFO);
    pub const MISSED_VIOLATION: Self =
        Self::new("missed-violation", "a71f50cb3e9246d8b0c2d6e85f1934b7", WARNING)
            .with(Verdict::Audit);

    /// What a pod's owner should see, with the reason of its Event.
    const FOR_OWNERS: [(Self, &str); 16] = [
        (Self::DENIED, link::REFUSED),
        (Self::FAILED, link::REFUSED),
        (Self::OVERLAID.asked_for(true), "UnionSupplied"),
        (Self::SEEDED.asked_for(true), "UnionSupplied"),
        (Self::FUSE_MOUNTED, "FuseMounted"),
        (Self::VOLUME_OWNED, "VolumeOwned"),
        (Self::SYSCTL_SET, "SysctlSet"),
        (Self::LIMIT_RAISED, "SysctlSet"),
        (Self::DEVICE_GIVEN, "DeviceSupplied"),
        (Self::AUDITED, "PolicyViolation"),
        (Self::MISSED_VIOLATION, "PolicyViolation"),
        (Self::WARNED, "MountWarning"),
        (Self::HEALED, "VolumeHealed"),
        (Self::VOLUME_UNWELL, "VolumeUnwell"),
        (Self::FUSE_REFUSED, "FuseRefused"),
        (Self::FUSE_ABORTED, "FuseAborted"),
    ];

    const fn new(name: &'static str, message_id: &'static str, priority: u8) -> Self {
        Self { name, message_id, priority, verdict: None, is_asked_for: false }
    }

    pub const fn asked_for(self, is_asked_for: bool) -> Self {
        Self { is_asked_for, ..self }
    }

    const fn with(self, verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..self }
    }
}

/// Whom an entry is about, as far as that is known.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub identity: Option<&'a Identity>,
    pub id: Option<&'a str>,
}

impl<'a> Subject<'a> {
    pub fn new(identity: &'a Identity, id: &'a str) -> Self {
        Self { identity: Some(identity), id: Some(id) }
    }

    pub fn of(record: &'a Record) -> Self {
        Self::new(&record.identity, &record.id)
    }

    /// Logs `message` after the container's name.
    pub fn log(self, event: Event, message: impl std::fmt::Display) {
        self.log_for(None, event, message);
    }

    pub fn log_for(self, rule: Option<Rule>, event: Event, message: impl std::fmt::Display) {
        let tag = rule.map(|rule| format!("[{rule}] ")).unwrap_or_default();
        let name = self.identity.map(|identity| format!("{identity}: ")).unwrap_or_default();
        self.write(event, &format!("{name}{tag}{message:#}"), rule.as_slice(), None);
    }

    /// `needs` is what a grant would have to add, for `mountwarden policy suggest`.
    pub fn write(self, event: Event, message: &str, rules: &[Rule], needs: Option<&Allowance>) {
        let message = shortened(&printable(message), MAX_MESSAGE_CHARS);
        let fields = self.fields(event, rules);

        let mut entry = format!(
            "SYSLOG_IDENTIFIER=mountwarden\nPRIORITY={}\nMESSAGE_ID={}\nMESSAGE={message}\n",
            event.priority, event.message_id
        );
        let needs = needs.and_then(|needs| serde_json::to_string(needs).ok());
        let needs = needs
            .filter(|json| json.len() <= 4 * MAX_MESSAGE_CHARS)
            .map(|json| ("NEEDS", ascii_json(&json)));
        for (name, value) in fields.iter().chain(&needs) {
            entry.push_str(&format!("MOUNTWARDEN_{name}={value}\n"));
        }

        if send(JOURNAL_SOCKET, &entry).is_err() {
            const DAEMON_FACILITY: u8 = 3 << 3;
            let (priority, pid) = (DAEMON_FACILITY + event.priority, std::process::id());
            let tail =
                fields.iter().map(|(name, value)| format!(" {}={value:?}", name.to_lowercase()));
            let line =
                format!("<{priority}>mountwarden[{pid}]: {message}{}", tail.collect::<String>());
            let _ = send(SYSLOG_SOCKET, &line);
        }
        let pod = self.identity.and_then(Identity::pod);
        let violates = [Event::DENIED, Event::AUDITED].contains(&event);
        let namespace = pod.filter(|_| violates).map(|pod| pod.namespace.as_str());
        let _ = counters::count(event.name, rules.iter().map(|rule| rule.word()), namespace);
        if let Some((pod, (_, reason))) = pod.zip(Event::FOR_OWNERS.iter().find(|it| it.0 == event))
        {
            let is_warning = event.verdict.is_some() || event.priority <= WARNING;
            let (pod, reason) = (pod.clone(), (*reason).into());
            link::tell(&Message::Happened(PodEvent { pod, reason, is_warning, message }));
        }
    }

    fn fields(self, event: Event, rules: &[Rule]) -> Vec<(&'static str, String)> {
        let pod = self.identity.and_then(Identity::pod);
        let names = [
            ("VERDICT", event.verdict.map(Verdict::word)),
            ("NAMESPACE", pod.map(|pod| pod.namespace.as_str())),
            ("POD", pod.and_then(|pod| pod.name.as_deref())),
            ("CONTAINER", pod.and_then(|pod| pod.container.as_deref())),
            ("CONTAINER_ID", self.id),
            ("STANDALONE", (self.identity == Some(&Identity::Standalone)).then_some("true")),
        ];
        let rules = rules.iter().map(|rule| ("RULE", Some(rule.word())));
        (names.into_iter().chain(rules))
            .filter_map(|(name, value)| Some((name, printable(&shortened(value?, MAX_NAME_CHARS)))))
            .collect()
    }
}

fn send(socket: &str, datagram: &str) -> io::Result<usize> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to(datagram.as_bytes(), socket)
}

//! The parts of an OCI `config.json` that bear on a verdict. A process's arguments and
//! environment are never read, so they cannot reach a log.

use std::collections::BTreeMap;
use std::path::PathBuf;

use derive_more::Display;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::exact_keys::with_exact_keys;
pub use crate::seccomp::{FUSE_PROFILE_COMMENT, Seccomp, SeccompAnswer};
use crate::{Propagation, printable, shortened};

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_NESTING: usize = 64;
pub const MAX_MOUNTS: usize = 4096;
/// The kernel's own limit, for a mount's source and destination.
pub const MAX_PATH_BYTES: usize = 4096;
/// Bounds what a small spec of tiny values can make us allocate.
pub const MAX_VALUES: usize = 200_000;

pub type Annotations = BTreeMap<String, String>;

#[derive(Debug, Deserialize)]
#[serde(remote = "Self")]
pub struct Spec {
    pub root: Rootfs,
    #[serde(default, deserialize_with = "nullable")]
    pub process: Process,
    #[serde(default, deserialize_with = "nullable")]
    pub mounts: Vec<Mount>,
    #[serde(default, deserialize_with = "nullable")]
    pub annotations: Annotations,
    #[serde(default, deserialize_with = "nullable")]
    pub hooks: Hooks,
    #[serde(default, deserialize_with = "nullable")]
    pub linux: Linux,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self")]
pub struct Rootfs {
    pub path: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct Process {
    #[serde(deserialize_with = "nullable")]
    pub user: User,
    #[serde(deserialize_with = "nullable")]
    pub capabilities: Capabilities,
    #[serde(deserialize_with = "nullable")]
    pub no_new_privileges: bool,
    #[serde(deserialize_with = "nullable")]
    pub apparmor_profile: String,
    #[serde(deserialize_with = "nullable")]
    pub selinux_label: String,
}

impl Process {
    pub fn has_apparmor_profile(&self) -> bool {
        !matches!(&*self.apparmor_profile, "" | "unconfined")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    #[serde(deserialize_with = "nullable")]
    pub additional_gids: Vec<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Capabilities {
    pub bounding: Option<Vec<String>>,
    pub effective: Option<Vec<String>>,
    pub inheritable: Option<Vec<String>>,
    pub permitted: Option<Vec<String>>,
    pub ambient: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Mount {
    pub destination: PathBuf,
    #[serde(default, rename = "type", deserialize_with = "nullable")]
    pub kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub source: PathBuf,
    #[serde(default, deserialize_with = "nullable")]
    pub options: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub uid_mappings: Vec<IdMapping>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct Hooks {
    #[serde(deserialize_with = "nullable")]
    pub create_runtime: Vec<Hook>,
    #[serde(deserialize_with = "nullable")]
    pub poststop: Vec<Hook>,
}

#[derive(Debug, Deserialize)]
#[serde(remote = "Self")]
pub struct Hook {
    pub path: PathBuf,
    #[serde(default, deserialize_with = "nullable")]
    pub env: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct Linux {
    #[serde(deserialize_with = "nullable")]
    pub namespaces: Vec<Namespace>,
    #[serde(deserialize_with = "nullable")]
    pub uid_mappings: Vec<IdMapping>,
    #[serde(deserialize_with = "nullable")]
    pub devices: Vec<Device>,
    #[serde(deserialize_with = "nullable")]
    pub resources: Resources,
    /// The host's interfaces that move into the container, by their names on the host.
    #[serde(deserialize_with = "nullable")]
    pub net_devices: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub sysctl: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub masked_paths: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub readonly_paths: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub rootfs_propagation: String,
    #[serde(deserialize_with = "nullable")]
    pub cgroups_path: String,
    #[serde(deserialize_with = "nullable")]
    pub mount_label: String,
    pub seccomp: Option<Seccomp>,
}

#[derive(Debug, Deserialize)]
#[serde(remote = "Self")]
pub struct Namespace {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub path: PathBuf,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub struct IdMapping {
    #[serde(rename = "hostID")]
    pub host_id: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Device {
    pub path: PathBuf,
    #[serde(rename = "type")]
    pub kind: String,
    pub major: i64,
    pub minor: i64,
}

impl Device {
    pub fn number(&self) -> DeviceNumber {
        DeviceNumber { block: self.kind == "b", major: self.major, minor: self.minor }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNumber {
    pub block: bool,
    pub major: i64,
    pub minor: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Resources {
    #[serde(deserialize_with = "nullable")]
    pub devices: Vec<DeviceRule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub struct DeviceRule {
    pub allow: bool,
    #[serde(rename = "type", deserialize_with = "nullable")]
    pub kind: String,
    pub major: Option<i64>,
    pub minor: Option<i64>,
    #[serde(deserialize_with = "nullable")]
    pub access: String,
}

with_exact_keys!(Spec, Rootfs, Process, User, Capabilities, Mount, Hooks, Hook, Linux);
with_exact_keys!(Namespace, IdMapping, Device, Resources, DeviceRule);

/// A value, or its default for `null`, which is how Go writes an empty list or map.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

#[derive(Debug, Display)]
pub struct Unreadable(String);

impl std::error::Error for Unreadable {}

/// Parses a spec, an exec's process or a runtime's state within this module's limits.
pub fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Unreadable> {
    check_shape(json)?;
    serde_json::from_slice(json)
        .map_err(|error| Unreadable(printable(&shortened(&error.to_string(), 300))))
}

fn check_shape(json: &[u8]) -> Result<(), Unreadable> {
    let past = |limit: String| Err(Unreadable(format!("it is past the limit of {limit}")));
    if json.len() > MAX_BYTES {
        return past(format!("{} MiB", MAX_BYTES >> 20));
    }
    let (mut depth, mut values) = (0_usize, 0_usize);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|&&byte| byte == b'"' || byte == b'\\') == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'{' | b'[' if depth == MAX_NESTING => {
                return past(format!("{MAX_NESTING} levels of nesting"));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' if values == MAX_VALUES => return past(format!("{MAX_VALUES} values")),
            b',' => values += 1,
            _ => {}
        }
    }
    Ok(())
}

impl Spec {
    /// Whether a program of this name runs at `createRuntime`.
    pub fn has_hook(&self, name: &str) -> bool {
        self.hooks.create_runtime.iter().any(|hook| hook.path.ends_with(name))
    }

    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        let spec: Self = parse_json(json)?;
        let count = spec.mounts.len();
        if count > MAX_MOUNTS {
            let excess = format!("it has {count} mounts, past the limit of {MAX_MOUNTS}");
            return Err(Unreadable(excess));
        }
        let is_long = |path: &PathBuf| path.as_os_str().len() > MAX_PATH_BYTES;
        if spec.mounts.iter().any(|mount| is_long(&mount.source) || is_long(&mount.destination)) {
            let excess = format!("a mount's path is past the limit of {MAX_PATH_BYTES} bytes");
            return Err(Unreadable(excess));
        }
        Ok(spec)
    }

    /// Whether it has a seccomp profile. The one that the shim makes for FUSE does not count.
    pub fn has_seccomp(&self) -> bool {
        self.linux.seccomp.as_ref().is_some_and(Seccomp::confines)
    }

    /// The most lenient answer that seccomp gives to `call`, with any arguments.
    pub fn answer_to(&self, call: &str) -> SeccompAnswer {
        self.linux.seccomp.as_ref().map_or(SeccompAnswer::Allowed, |it| it.answer_to(call))
    }

    /// Whether it has an entry for a user namespace, whoever's that is.
    pub fn lists_user_namespace(&self) -> bool {
        self.linux.namespaces.iter().any(|entry| entry.kind == "user")
    }

    pub fn root_propagation(&self) -> Propagation {
        propagation_of(&self.linux.rootfs_propagation)
    }
}

impl Capabilities {
    /// The names in every set, with repeats.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.bounding, &self.effective, &self.inheritable, &self.permitted, &self.ambient]
            .into_iter()
            .flatten()
            .flatten()
    }
}

impl Mount {
    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().any(|option| option == name)
    }

    pub fn is_bind(&self) -> bool {
        self.kind == "bind" || self.has_option("bind") || self.has_option("rbind")
    }

    /// Whether it is read-only. The last option counts, and recursive ones outrank plain ones.
    pub fn is_read_only(&self) -> bool {
        let last_of = |words: [&str; 2]| {
            self.options.iter().rev().find(|option| words.contains(&option.as_str()))
        };
        last_of(["rro", "rrw"]).or_else(|| last_of(["ro", "rw"])).is_some_and(|o| o.ends_with('o'))
    }

    pub fn is_id_mapped(&self) -> bool {
        !self.uid_mappings.is_empty() || self.has_option("idmap") || self.has_option("ridmap")
    }

    /// The widest that any option asks for.
    pub fn propagation(&self) -> Propagation {
        self.options.iter().map(|option| propagation_of(option)).max().unwrap_or(Propagation::None)
    }
}

fn propagation_of(option: &str) -> Propagation {
    match option {
        "shared" | "rshared" => Propagation::Bidirectional,
        "slave" | "rslave" => Propagation::HostToContainer,
        _ => Propagation::None,
    }
}

//! A policy, merged from its files, and what it allows one container.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{HostNamespace, Identity, Mode, Profile, Propagation, Rule, Strategy, fits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub mode: Sourced<Mode>,
    pub profile: Sourced<Profile>,
    pub propagation: Sourced<Propagation>,
    /// Whether pods may use `mountwarden/union-paths`.
    pub union_paths: Sourced<bool>,
    pub grants: Vec<Sourced<Grant>>,
    pub unions: Vec<Sourced<Union>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

#[derive(Clone, Debug, Display, PartialEq, Serialize, Deserialize)]
#[display("{}:{line}", crate::printable(file))]
pub struct Origin {
    pub file: String,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub matches: Match,
    /// Seconds since the epoch.
    pub expires: Option<i64>,
    pub allows: Allowance,
}

/// Patterns for each part of an identity. An empty set leaves that part open.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Match {
    pub standalone: bool,
    pub namespace: BTreeSet<String>,
    /// By a label's key, patterns for its value.
    pub namespace_labels: BTreeMap<String, BTreeSet<String>>,
    pub pod: BTreeSet<String>,
    pub container: BTreeSet<String>,
    pub image: BTreeSet<String>,
}

/// What a grant adds, or what a violation would need. The default adds nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowance {
    pub mode: Option<Mode>,
    pub profile: Option<Profile>,
    pub propagation: Option<Propagation>,
    pub privileged: bool,
    pub capabilities: BTreeSet<String>,
    pub host_namespaces: BTreeSet<HostNamespace>,
    pub host_paths: BTreeSet<HostPath>,
    pub devices: BTreeSet<String>,
    pub sysctls: BTreeSet<String>,
    /// The most that each of the node's limits may be raised to.
    pub node_sysctls: BTreeMap<String, u64>,
    pub fuse: bool,
    pub own_volumes: bool,
    pub make_writable: BTreeSet<String>,
    pub waive: BTreeSet<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPath {
    pub path: String,
    pub write: bool,
    /// Whether the container's user gets an ACL entry on a bound directory. Only with `write`.
    #[serde(default)]
    pub make_writable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Union {
    pub path: PathBuf,
    pub matches: Option<Match>,
    pub strategy: Strategy,
    pub collect: bool,
}

impl Match {
    /// Whether it fits. One with labels fits nothing until [`Policy::for_labels`] has settled them.
    pub fn selects(&self, identity: &Identity) -> bool {
        self.namespace_labels.is_empty() && self.names_fit(identity)
    }

    /// The patterns for each namespace that it could select.
    pub fn namespace_patterns(&self) -> impl Iterator<Item = &str> {
        let any = (self.namespace.is_empty() && !self.standalone).then_some("*");
        self.namespace.iter().map(String::as_str).chain(any)
    }

    /// Whether the names fit. A sandbox serves its whole pod, so only namespace and pod select it.
    pub(crate) fn names_fit(&self, identity: &Identity) -> bool {
        let part = |patterns: &BTreeSet<String>, name: Option<&str>| {
            patterns.is_empty()
                || name.is_some_and(|name| patterns.iter().any(|pattern| fits(pattern, name)))
        };
        match identity {
            Identity::Disputed => false,
            Identity::Standalone => self.standalone,
            Identity::Pod(pod) => {
                !self.standalone
                    && part(&self.namespace, Some(&pod.namespace))
                    && part(&self.pod, pod.name.as_deref())
                    && (pod.is_sandbox
                        || part(&self.container, pod.container.as_deref())
                            && part(&self.image, pod.image.as_deref()))
            }
        }
    }
}

impl Grant {
    pub fn has_expired(&self, now: i64) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

impl Allowance {
    pub fn absorb(&mut self, other: &Self) {
        fn both<T: Ord + Clone>(mut own: BTreeSet<T>, other: &BTreeSet<T>) -> BTreeSet<T> {
            own.extend(other.iter().cloned());
            own
        }
        let mut own = std::mem::take(self);
        for (name, &most) in &other.node_sysctls {
            let own = own.node_sysctls.entry(name.clone()).or_default();
            *own = most.max(*own);
        }
        *self = Self {
            mode: own.mode.max(other.mode),
            profile: own.profile.max(other.profile),
            propagation: own.propagation.max(other.propagation),
            privileged: own.privileged || other.privileged,
            capabilities: both(own.capabilities, &other.capabilities),
            host_namespaces: both(own.host_namespaces, &other.host_namespaces),
            host_paths: both(own.host_paths, &other.host_paths),
            devices: both(own.devices, &other.devices),
            sysctls: both(own.sysctls, &other.sysctls),
            node_sysctls: own.node_sysctls,
            fuse: own.fuse || other.fuse,
            own_volumes: own.own_volumes || other.own_volumes,
            make_writable: both(own.make_writable, &other.make_writable),
            waive: both(own.waive, &other.waive),
        };
    }

    pub fn is_restricted(&self) -> bool {
        self.profile == Some(Profile::Restricted)
    }

    pub fn is_unrestricted(&self) -> bool {
        self.profile == Some(Profile::Privileged)
    }

    pub fn allows_fuse(&self) -> bool {
        self.fuse || self.is_unrestricted()
    }

    pub fn opens_whole_host(&self) -> bool {
        self.is_unrestricted() || self.host_paths.iter().any(|open| open.write && open.path == "/")
    }
}

impl Policy {
    pub fn grants_for(&self, identity: &Identity) -> impl Iterator<Item = &Grant> {
        self.grants.iter().map(|grant| &grant.value).filter(|grant| grant.matches.selects(identity))
    }

    /// The defaults, loosened by each matching grant that has not expired.
    pub fn allowance_for(&self, identity: &Identity, now: i64) -> Allowance {
        let mut allowance = Allowance {
            mode: Some(self.mode.value),
            profile: Some(self.profile.value),
            propagation: Some(self.propagation.value),
            ..Allowance::default()
        };
        for grant in self.grants_for(identity).filter(|grant| !grant.has_expired(now)) {
            allowance.absorb(&grant.allows);
        }
        allowance
    }
}

/// A time as RFC 3339, in UTC.
pub fn timestamp(seconds: i64) -> String {
    const LAST_OF_YEAR_9999: i64 = 253_402_300_799;
    let since_epoch = std::time::Duration::from_secs(seconds.clamp(0, LAST_OF_YEAR_9999) as u64);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_epoch).to_string()
}

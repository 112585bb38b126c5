//! Whose container this is, from the annotations that a pod's author cannot forge.

use std::fmt;
use std::path::Path;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::engines::{Fields, MANAGER_KEY};
use crate::spec::Annotations;
use crate::{Engine, Keyword, quoted};

#[derive(Clone, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    Pod(Pod),
    /// In no pod: podman's and ctr's containers.
    #[display("a standalone container")]
    Standalone,
    /// Its keys contradict each other, so some are forged. It earns nothing.
    #[display("a container whose identity annotations contradict each other, so no grant applies")]
    #[default]
    Disputed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub namespace: String,
    pub name: Option<String>,
    pub uid: Option<String>,
    pub container: Option<String>,
    pub image: Option<String>,
    pub sandbox_id: Option<String>,
    pub is_sandbox: bool,
}

type Claim<'a> = Fields<Option<&'a str>>;

impl<T: Copy> Fields<T> {
    fn combine<U: Copy, V>(self, other: Fields<U>, mut both: impl FnMut(T, U) -> V) -> Fields<V> {
        Fields {
            namespace: both(self.namespace, other.namespace),
            pod: both(self.pod, other.pod),
            uid: both(self.uid, other.uid),
            container: both(self.container, other.container),
            image: both(self.image, other.image),
            sandbox_id: both(self.sandbox_id, other.sandbox_id),
            kind: both(self.kind, other.kind),
        }
    }

    fn map<U>(self, change: impl Fn(T) -> U) -> Fields<U> {
        self.combine(self, |value, _| change(value))
    }

    fn any(self, holds: impl Fn(T) -> bool) -> bool {
        let Self { namespace, pod, uid, container, image, sandbox_id, kind } = self;
        [namespace, pod, uid, container, image, sandbox_id, kind].into_iter().any(holds)
    }
}

impl Claim<'_> {
    /// Whether it has the two keys that an engine always sets.
    fn is_complete(&self) -> bool {
        self.namespace.is_some() && self.kind.is_some()
    }

    fn contradicts(self, other: Self) -> bool {
        self.combine(other, Option::zip).any(|both| both.is_some_and(|(a, b)| a != b))
    }
}

/// What tells the engine, besides the spec.
#[derive(Clone, Copy, Default)]
pub struct EngineHints<'a> {
    pub registered: Option<Engine>,
    pub configured: Option<Engine>,
    pub bundle: Option<&'a Path>,
}

impl EngineHints<'_> {
    /// The engines that it may be. A bundle's path outranks `node.toml`: a node can run two.
    fn candidates(self) -> Vec<Engine> {
        let by_bundle = self.bundle.map_or_else(|| Engine::ALL.into(), Engine::of_bundle);
        let mut named = [self.registered, self.configured].into_iter().flatten();
        named.find(|engine| by_bundle.contains(engine)).map_or(by_bundle, |engine| vec![engine])
    }
}

impl Identity {
    pub fn of(annotations: &Annotations, hints: EngineHints) -> Self {
        let candidates = hints.candidates();
        let value = |key: &str| annotations.get(key).map(String::as_str).filter(|v| !v.is_empty());
        let said_by = |engine: Engine| {
            engine.definition().keys.map(|keys| keys.map(value)).unwrap_or_default()
        };
        let claim =
            |engine| if candidates.contains(&engine) { said_by(engine) } else { Claim::default() };
        let (containerd, cri_o) = (claim(Engine::Containerd), claim(Engine::CriO));
        let is_manager = |engine: Engine| value(MANAGER_KEY) == engine.definition().manager;

        // podman sets these three of CRI-O's keys itself, so only the others claim a pod.
        let cri_o_alone = Claim { image: None, sandbox_id: None, kind: None, ..cri_o };
        if !containerd.any(|value| value.is_some()) && !cri_o_alone.any(|value| value.is_some()) {
            // CRI-O also reads podman's hooks.d. Its pods must not pass as standalone there.
            let misregistered =
                is_manager(Engine::CriO) && said_by(Engine::CriO).namespace.is_some();
            return if misregistered { Self::Disputed } else { Self::Standalone };
        }
        let claimed_by_podman = candidates.contains(&Engine::Podman) && is_manager(Engine::Podman);
        if claimed_by_podman || containerd.contradicts(cri_o) {
            return Self::Disputed;
        }
        // What one engine leaves out, the other engine's keys must not fill in.
        let trusted = match (containerd.is_complete(), cri_o.is_complete()) {
            (true, true) => containerd.combine(cri_o, Option::and),
            (true, false) => containerd,
            (false, true) => cri_o,
            (false, false) if containerd.namespace.is_some() => containerd,
            (false, false) => cri_o,
        };
        Pod::from_claim(trusted).map_or(Self::Disputed, Self::Pod)
    }

    pub fn pod(&self) -> Option<&Pod> {
        match self {
            Self::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.pod().map(|pod| pod.namespace.as_str())
    }

    pub fn is_sandbox(&self) -> bool {
        self.pod().is_some_and(|pod| pod.is_sandbox)
    }
}

impl Pod {
    /// The identity of its sandbox, which matches whatever any of its containers does.
    pub(crate) fn sandbox(&self) -> Identity {
        Identity::Pod(Self { is_sandbox: true, ..self.clone() })
    }

    fn from_claim(claim: Claim) -> Option<Self> {
        let is_sandbox = claim.kind == Some("sandbox");
        let claim = claim.map(|value| value.map(str::to_owned));
        Some(Self {
            namespace: claim.namespace?,
            name: claim.pod,
            uid: claim.uid,
            // On a sandbox, engines leave these two to the pod's author.
            container: claim.container.filter(|_| !is_sandbox),
            image: claim.image.filter(|_| !is_sandbox),
            sandbox_id: claim.sandbox_id,
            is_sandbox,
        })
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(container) = &self.container {
            write!(formatter, "container {} of ", quoted(container))?;
        }
        let name = self.name.as_deref().unwrap_or("?");
        write!(formatter, "pod {}", quoted(format!("{}/{name}", self.namespace)))
    }
}

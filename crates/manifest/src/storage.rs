//! Which claims lead to a PersistentVolume of type hostPath.

use std::collections::BTreeMap;

use crate::field::{Field, Read};
use crate::pod::Source;

/// A namespace, and a name in it.
type ClaimName = (String, String);

#[derive(Default)]
pub struct Storage {
    /// By PersistentVolume of type hostPath.
    paths: BTreeMap<String, String>,
    volume_of_claim: BTreeMap<ClaimName, String>,
    /// The storage classes of claims that name no volume.
    class_of_claim: BTreeMap<ClaimName, String>,
    /// By storage class, the volumes that no claim has yet.
    unclaimed: BTreeMap<String, Vec<String>>,
}

impl Storage {
    pub fn add_volume(&mut self, object: &Field) -> Read<()> {
        let (name, spec) = (object.get("metadata")?.get("name")?.text()?, object.get("spec")?);
        let path = spec.get("hostPath")?.get("path")?.text()?;
        self.paths.extend((!path.is_empty()).then(|| (name.clone(), path)));
        let claim = spec.get("claimRef")?;
        if claim.is_set() {
            let claim = (claim.get("namespace")?.text()?, claim.get("name")?.text()?);
            self.volume_of_claim.entry(claim).or_insert(name);
        } else {
            self.unclaimed.entry(spec.get("storageClassName")?.text()?).or_default().push(name);
        }
        Ok(())
    }

    pub fn add_claim(&mut self, object: &Field, namespace: String) -> Read<()> {
        let claim = (namespace, object.get("metadata")?.get("name")?.text()?);
        let spec = object.get("spec")?;
        match spec.get("volumeName")?.text()? {
            volume if volume.is_empty() => {
                self.class_of_claim.insert(claim, spec.get("storageClassName")?.text()?)
            }
            volume => self.volume_of_claim.insert(claim, volume),
        };
        Ok(())
    }

    /// The host paths that a pod's volume may turn out to be, as far as the input says.
    pub fn host_paths(&self, namespace: &str, pod: &str, name: &str, source: &Source) -> Vec<&str> {
        let volumes = match source {
            Source::Claim { name, .. } => self.volumes_for((namespace.into(), name.clone())),
            Source::Other(kind) if kind == "ephemeral" => {
                self.volumes_for((namespace.into(), format!("{pod}-{name}")))
            }
            Source::ClaimTemplate(prefix) => {
                let [first, past] =
                    ["0", ":"].map(|end| (namespace.into(), format!("{prefix}{end}")));
                let is_ordinal = |name: &str| name[prefix.len()..].parse::<u32>().is_ok();
                let claims = self.volume_of_claim.range(first..past);
                claims.filter(|((_, name), _)| is_ordinal(name)).map(|(_, volume)| volume).collect()
            }
            _ => return Vec::new(),
        };
        volumes.into_iter().filter_map(|name| self.paths.get(name)).map(String::as_str).collect()
    }

    fn volumes_for(&self, claim: ClaimName) -> Vec<&String> {
        if let Some(volume) = self.volume_of_claim.get(&claim) {
            return vec![volume];
        }
        let free = self.class_of_claim.get(&claim).and_then(|class| self.unclaimed.get(class));
        free.into_iter().flatten().collect()
    }
}

//! Finds the pods in an object of a kind that Kubernetes itself does not have.

use mountwarden_yaml::{Node, Value};

use crate::field::{Field, Position, Read};

/// What an object holds of pods.
pub struct Found<T> {
    /// What was made of each whole template.
    pub templates: Vec<T>,
    /// The first field outside those that a pod would have.
    pub piece: Option<Position>,
}

/// Whether an API group is an add-on's.
pub fn is_custom(group: &str) -> bool {
    group.contains('.') && !group.ends_with(".k8s.io")
}

pub type ReadTemplate<'a, T> = &'a dyn Fn(&Field) -> Read<T>;

pub struct Search<'a, T> {
    /// `None` where the object is Kubernetes' own, and is only suspected of holding a pod.
    pub read_template: Option<ReadTemplate<'a, T>>,
    /// Whether its kind is known to make pods of a template with no image in it.
    pub is_known: bool,
}

impl<T> Search<'_, T> {
    pub fn of(&self, object: &Field) -> Read<Found<T>> {
        let mut found = Found { templates: Vec::new(), piece: None };
        let entries = object.entries().into_iter().flatten();
        for (key, field) in entries.filter(|(key, _)| !matches!(*key, "metadata" | "status")) {
            self.visit(key, &field, &mut found)?;
        }
        Ok(found)
    }

    fn visit(&self, key: &str, field: &Field, found: &mut Found<T>) -> Read<()> {
        let Some(node) = field.node() else { return Ok(()) };
        if let Some(read) = self.read_template.filter(|_| self.is_template(key, node)) {
            match read(field) {
                Ok(template) => found.templates.push(template),
                Err(error) if self.is_known => return Err(error),
                // Its kind may give these fields other types.
                Err(_) => _ = found.piece.get_or_insert_with(|| field.place()),
            }
            return Ok(());
        }
        if found.piece.is_none() && self.is_piece(key, node) {
            found.piece = Some(field.place());
        }
        match node.value {
            Value::List(_) => field.items()?.try_for_each(|item| self.visit("", &item, found)),
            Value::Map(_) => field.entries()?.try_for_each(|(key, it)| self.visit(key, &it, found)),
            _ => Ok(()),
        }
    }

    /// An operator fills in one whose containers have no image, and a policy's has wildcards.
    fn is_template(&self, key: &str, node: &Node) -> bool {
        let is_literal = |text: &str| !text.trim().is_empty() && !text.contains(['*', '?']);
        let is_whole = |container: &Node| {
            self.is_known || container.get("image").and_then(Node::text).is_some_and(is_literal)
        };
        let containers = node.get("spec").and_then(|spec| spec.get("containers")).map(Node::items);
        key.to_ascii_lowercase().contains("template")
            && containers.is_some_and(|all| !all.is_empty() && all.iter().all(is_whole))
    }

    fn is_piece(&self, key: &str, node: &Node) -> bool {
        let is_container = |it: &Node| it.get("image").and_then(Node::text).is_some();
        let lists_mappings = node.items().iter().any(|it| !it.entries().is_empty());
        match key {
            "containers" | "initContainers" => lists_mappings,
            "container" | "script" => is_container(node),
            "steps" | "sidecars" => node.items().iter().any(is_container),
            // Kubernetes' own schemas and policies have these words too.
            _ if self.read_template.is_none() => false,
            "hostIPC" | "hostNetwork" | "hostPID" | "privileged" => {
                matches!(node.value, Value::Bool(true))
            }
            "volumes" | "volumeMounts" => lists_mappings,
            "hostPath" | "securityContext" | "podSecurityContext" | "containerSecurityContext" => {
                !node.entries().is_empty()
            }
            _ => false,
        }
    }
}

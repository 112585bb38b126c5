//! The objects of all inputs, each cut down to what bears on a verdict.

use std::collections::BTreeMap;
use std::rc::Rc;

use derive_more::Display;
use mountwarden_policy::{Labels, NAME_LABEL, printable, quoted, shortened};
use mountwarden_yaml::{Error, Node, Value};

use crate::custom::{Found, Search, is_custom};
use crate::field::{Field, Position, Read};
use crate::names::Naming;
use crate::pod::Pod;
use crate::storage::Storage;
use crate::workload::{Kind, Place, Workload, naming_of_custom};
use crate::{MAX_BYTES, text};

#[derive(Default)]
pub struct Inventory {
    /// For the objects that name none.
    namespace: String,
    pub workloads: Vec<Workload>,
    /// What could not be read, and so is not judged.
    pub errors: Vec<Remark>,
    pub unjudged: Vec<Unjudged>,
    /// How many objects were no workload.
    pub skipped: usize,
    pub(crate) storage: Storage,
    pub(crate) namespaces: BTreeMap<String, Labels>,
}

#[derive(Display)]
#[display("{file}:{line}: {message}")]
pub struct Remark {
    pub file: Rc<str>,
    pub line: usize,
    pub message: String,
}

/// An object that has pieces of a pod, of which something else will make the whole.
#[derive(Display)]
#[display("{kind} {}", quoted(format!("{namespace}/{name}")))]
pub struct Unjudged {
    pub file: Rc<str>,
    pub line: usize,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The first piece.
    pub place: Position,
    pub message: String,
}

/// An object's API group and kind.
type Type<'a> = (&'a str, &'a str);

impl Inventory {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// Reads one input. A wrong object costs only itself. Broken YAML costs the rest of its file.
    pub fn read(&mut self, file: &str, bytes: &[u8]) {
        let file = Rc::from(file);
        let read = match bytes.len() > MAX_BYTES {
            true => {
                let cause = format!("it is past the limit of {} GiB", MAX_BYTES >> 30);
                Err(Error { line: 1, cause })
            }
            false => text::read_objects(bytes, &mut |node| self.add(&file, &node, ("", ""))),
        };
        self.note_error(&file, read);
    }

    fn note_error(&mut self, file: &Rc<str>, read: Read<()>) {
        self.errors.extend(read.err().map(|Error { line, cause }| Remark {
            file: file.clone(),
            line,
            message: printable(&shortened(&cause, 600)),
        }));
    }

    /// The items of a list such as `PodList` may leave their type to it.
    fn add(&mut self, file: &Rc<str>, node: &Node, implied: Type) {
        let text = |key| node.get(key).and_then(Node::text);
        let group = text("apiVersion").map(|it| it.split_once('/').map_or("", |(group, _)| group));
        let (group, kind) = (group.unwrap_or(implied.0), text("kind").unwrap_or(implied.1));
        let items = match &node.value {
            Value::Null => return,
            Value::List(_) => Some(node),
            _ => node.get("items"),
        };
        for item in items.map_or(&[][..], Node::items) {
            self.add(file, item, (group, kind.strip_suffix("List").unwrap_or_default()));
        }
        if items.is_none() || node.get("spec").is_some() {
            let added = self.add_object(file, node, (group, kind));
            self.note_error(file, added);
        }
    }

    fn add_object(&mut self, file: &Rc<str>, node: &Node, (group, kind): Type) -> Read<()> {
        let object = Field::root(node);
        let namespace = || {
            let own = object.get("metadata")?.get("namespace")?.text()?;
            Ok(if own.is_empty() { self.namespace.clone() } else { own })
        };
        if let Some(kind) = Kind::named(group, kind) {
            self.workloads.push(Workload::read(kind, &object, (file.clone(), namespace()?))?);
            return Ok(());
        }
        let workloads = self.workloads.len();
        let added = match (group, kind) {
            ("", "Namespace") => self.add_namespace(&object.get("metadata")?),
            ("", "PersistentVolume") => self.storage.add_volume(&object),
            ("", "PersistentVolumeClaim") => self.storage.add_claim(&object, namespace()?),
            _ => self.add_other(
                &object,
                (group, kind),
                (file.clone(), namespace().unwrap_or_default()),
            ),
        };
        self.skipped += usize::from(!kind.is_empty() && self.workloads.len() == workloads);
        added
    }

    fn add_other(&mut self, object: &Field, (group, kind): Type, place: Place) -> Read<()> {
        let naming = naming_of_custom(group, kind);
        let read = |template: &Field| {
            let naming = naming.clone().unwrap_or(Naming::Random);
            Workload::with_pod(kind, object, place.clone(), naming, Pod::read(template)?)
        };
        let read_template = is_custom(group).then_some(&read as &dyn Fn(&Field) -> _);
        let Found { templates, piece } =
            Search { read_template, is_known: naming.is_some() }.of(object)?;
        self.workloads.extend(templates);
        self.unjudged.extend(piece.map(|piece| {
            let text = |keys| object.at(keys, &mut |field| field.text()).unwrap_or_default();
            let (name, version) = (text(&["metadata", "name"]), text(&["apiVersion"]));
            let message = format!(
                "{} seems to hold a pod, and is not judged: kind {} of apiVersion {} has only pieces \
                 of one, such as {}. Check the pods that it makes",
                quoted(&name),
                quoted(kind),
                quoted(version),
                piece.field
            );
            let (file, namespace) = place;
            Unjudged { file, line: object.line, kind: kind.into(), namespace, name, place: piece, message }
        }));
        Ok(())
    }

    /// As `kubectl apply` would leave it, the last of two Namespaces of one name counts.
    fn add_namespace(&mut self, metadata: &Field) -> Read<()> {
        let (name, mut labels) = (metadata.get("name")?.text()?, Labels::new());
        for (key, value) in metadata.get("labels")?.entries()? {
            labels.insert(key.into(), value.text()?);
        }
        labels.insert(NAME_LABEL.into(), name.clone());
        self.namespaces.insert(name, labels);
        Ok(())
    }
}

//! Tells a container's spec from Kubernetes manifests.

use std::fmt;
use std::path::Path;

use mountwarden_sources::bundle::CONFIG_NAME;
use serde::Deserializer;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Spec,
    Manifests,
}

/// A file's form, by its `head`. What is neither gets the one whose error will help most.
pub fn of(path: &Path, head: &[u8]) -> Form {
    by_keys(head).unwrap_or_else(|| {
        let is_yaml = path.extension().is_some_and(|it| it == "yaml" || it == "yml");
        let mut start = head.iter().filter(|byte| !byte.is_ascii_whitespace());
        let is_broken_json = matches!(
            (start.next(), start.next()),
            (None | Some(0), _) | (Some(b'{' | b'['), None | Some(b'"' | b'}' | b']' | b'['))
        );
        let is_spec = path.ends_with(CONFIG_NAME) || is_broken_json && path != Path::new("-");
        if is_spec && !is_yaml { Form::Spec } else { Form::Manifests }
    })
}

/// The form, by the first key of a JSON object that only one of the two has.
pub fn by_keys(head: &[u8]) -> Option<Form> {
    let mut form = None;
    let _ = serde_json::Deserializer::from_slice(head).deserialize_map(FirstKey(&mut form));
    form
}

struct FirstKey<'a>(&'a mut Option<Form>);

impl<'de> Visitor<'de> for FirstKey<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            *self.0 = match &*key {
                "ociVersion" | "root" | "info" => Some(Form::Spec),
                "apiVersion" | "kind" | "items" => Some(Form::Manifests),
                _ => None,
            };
            if self.0.is_some() {
                return Err(A::Error::custom("the rest need not be read"));
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

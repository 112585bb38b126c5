//! Refuses JSON that two runtimes would read differently.
//!
//! runc matches keys regardless of case, crun does not. Under runc alone, `"Mounts"` would add
//! mounts that nobody judged.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};

use crate::quoted;

/// Implements `Deserialize` through [`ExactKeys`] for structs marked `#[serde(remote = "Self")]`.
macro_rules! with_exact_keys {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                <$name>::deserialize($crate::exact_keys::ExactKeys(input))
            }
        }
    )+};
}
pub(crate) use with_exact_keys;

pub(crate) struct ExactKeys<D>(pub D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for ExactKeys<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(Checked { inner, fields })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Checked<T> {
    inner: T,
    fields: &'static [&'static str],
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Checked<V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Checked { inner: map, fields: self.fields })
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Checked<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(Key(key)) = self.inner.next_key()? else { return Ok(None) };
        // Go also folds some letters outside ASCII, such as the Kelvin sign, onto ASCII ones.
        let lookalike = |field: &&str| *field != key && field.eq_ignore_ascii_case(&key);
        if !key.is_ascii() || self.fields.iter().any(lookalike) {
            let key = quoted(&*key);
            return Err(de::Error::custom(format!(
                "runtimes disagree on how to read the key {key}"
            )));
        }
        seed.deserialize(key.as_ref().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}

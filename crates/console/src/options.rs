//! What the options of several commands share.

/// Parses one of a [`Keyword`](mountwarden_policy::Keyword)'s words, and offers them in the help.
pub fn keyword<K: mountwarden_policy::Keyword + Send + Sync>()
-> impl clap::builder::TypedValueParser<Value = K> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(K::ALL.iter().map(|keyword| keyword.word()))
        .try_map(|word| K::from_word(&word).ok_or("it is not one of the possible values"))
}

//! The names that a controller gives its pods.

use std::ops::Range;

/// Stands for a character that Kubernetes will draw. In a grant's pattern, only `*` fits it.
const UNKNOWN: char = '\0';
/// What a generated name keeps of its prefix, before its five random characters.
const MAX_PREFIX: usize = 58;
/// Past so many, the rest of a set's ordinals count as unknown.
const MAX_ORDINALS: usize = 1000;

#[derive(Clone, Debug)]
pub enum Naming {
    /// A Pod has its own name.
    Same,
    Random,
    Deployment,
    CronJob,
    IndexedJob(Range<i64>),
    StatefulSet(Range<i64>),
    /// With its revision's name, where the manifest gives one.
    Knative(Option<String>),
}

fn unknown(length: usize) -> String {
    std::iter::repeat_n(UNKNOWN, length).collect()
}

fn cut(text: &str, length: usize) -> &str {
    let end = (0..=length.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// What the API server makes of a `generateName`.
pub fn generated(prefix: &str) -> String {
    format!("{}{}", cut(prefix, MAX_PREFIX), unknown(5))
}

/// A set that is scaled to zero is judged by its first pod.
fn ordinals(range: &Range<i64>) -> impl Iterator<Item = String> {
    let all = range.start..range.end.max(range.start.saturating_add(1));
    let rest = all.clone().nth(MAX_ORDINALS).map(|_| unknown(4));
    all.take(MAX_ORDINALS).map(|ordinal| ordinal.to_string()).chain(rest)
}

impl Naming {
    /// Each shape of name that the pods of the workload `name` can have. Never empty.
    pub fn pods_of(&self, name: &str) -> Vec<String> {
        match self {
            Self::Same => vec![name.into()],
            Self::Random => vec![generated(&format!("{name}-"))],
            // The template's hash is a 32-bit number, spelled with letters.
            Self::Deployment => {
                [10, 9, 8].map(|length| generated(&format!("{name}-{}-", unknown(length)))).into()
            }
            // Its Job is named for the minutes since the epoch.
            Self::CronJob => vec![generated(&format!("{name}-{}-", unknown(8)))],
            Self::IndexedJob(indexes) => ordinals(indexes)
                .map(|index| {
                    generated(&format!("{}-{index}-", cut(name, MAX_PREFIX - index.len() - 2)))
                })
                .collect(),
            Self::StatefulSet(range) => ordinals(range).map(|it| format!("{name}-{it}")).collect(),
            Self::Knative(revision) => {
                let revision = revision.clone().unwrap_or_else(|| format!("{name}-{}", unknown(5)));
                // Knative puts a hash in place of the end of a name that would pass 63 bytes.
                let stem = match revision.len() > 52 {
                    true => format!("{}{}", cut(&revision, 20), unknown(32)),
                    false => revision,
                };
                Self::Deployment.pods_of(&format!("{stem}-deployment"))
            }
        }
    }

    /// The pattern for a grant that fits them all, also after scaling up.
    pub fn pattern_for(&self, name: &str) -> String {
        let widest = match self {
            Self::StatefulSet(_) => format!("{name}-{UNKNOWN}"),
            Self::IndexedJob(_) if name.len() > 50 => format!("{}{UNKNOWN}", cut(name, 50)),
            Self::IndexedJob(_) => format!("{name}-{UNKNOWN}"),
            _ => self.pods_of(name).swap_remove(0),
        };
        widest.split_once(UNKNOWN).map_or(widest.clone(), |(known, _)| format!("{known}*"))
    }
}

/// What a name has before its first unknown part.
pub(crate) fn known_start(name: &str) -> &str {
    name.split(UNKNOWN).next().unwrap_or_default()
}

/// With a `*` for each unknown part.
pub fn shown(name: &str) -> String {
    let mut characters = Vec::from_iter(name.chars());
    characters.dedup_by(|second, first| *first == UNKNOWN && *second == UNKNOWN);
    String::from_iter(characters).replace(UNKNOWN, "*")
}

/// Whether the pattern fits the name if Kubernetes happens to draw the right characters.
pub(crate) fn may_fit(pattern: &str, name: &str) -> bool {
    const DRAWN: &str = "bcdfghjklmnpqrstvwxz0123456789";
    let name = Vec::from_iter(name.chars());
    // Whether the pattern so far can fit the name's first 0, 1, 2, ... characters.
    let mut fits = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    for wanted in pattern.chars() {
        if wanted == '*' {
            (1..fits.len()).for_each(|length| fits[length] |= fits[length - 1]);
            continue;
        }
        for (index, &got) in name.iter().enumerate().rev() {
            fits[index + 1] =
                fits[index] && (got == wanted || got == UNKNOWN && DRAWN.contains(wanted));
        }
        fits[0] = false;
    }
    fits[name.len()]
}

#[cfg(test)]
mod tests {
    use mountwarden_policy::fits;

    use super::*;

    #[test]
    fn a_workloads_pattern_fits_all_its_pods_however_long_its_name() {
        for length in 1..=63 {
            let name = "a".repeat(length);
            for naming in [
                Naming::Same,
                Naming::Random,
                Naming::Deployment,
                Naming::CronJob,
                Naming::IndexedJob(0..i64::MAX),
                Naming::StatefulSet(5..12),
                Naming::Knative(None),
            ] {
                let pattern = naming.pattern_for(&name);
                assert!(naming.pods_of(&name).iter().all(|pod| fits(&pattern, pod)), "{pattern}");
            }
        }
    }

    #[test]
    fn a_hash_may_fit_by_luck_and_a_word_never() {
        let pod = &Naming::Deployment.pods_of("web")[0];
        assert!(may_fit("web-7d4b9c6f5d-*", pod) && !fits("web-7d4b9c6f5d-*", pod));
        assert!(!may_fit("web-admin-*", pod));
        assert_eq!(shown(pod), "web-*-*");
    }
}

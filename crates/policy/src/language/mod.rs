//! Compiles policy files, over the built-in one, into a [`Policy`].

mod file;
pub mod owner;
pub mod writer;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use file::File;
use owner::Owner;

use crate::Grant;
pub use file::{DEFAULTS_KEYS, FILE_KEYS, GRANT_KEYS, HOST_PATH_KEYS, MATCH_KEYS, UNION_KEYS};

use crate::{Policy, Problem, Source, Sourced, quoted};

pub const BUILTIN_NAME: &str = "built-in";
const BUILTIN_TEXT: &str = include_str!("../../../../config/builtin-policy.toml");

#[derive(Debug)]
pub struct Compiled {
    pub policy: Policy,
    pub warnings: Vec<Problem>,
}

impl Policy {
    pub fn builtin() -> Self {
        compile(&[]).expect("no file, no error").policy
    }
}

/// The policy that `sources` make, in whatever order, or else at least one problem.
pub fn compile(sources: &[Source]) -> Result<Compiled, Vec<Problem>> {
    const BROKEN: &str = "the built-in policy is valid and complete";
    let builtin = Source { name: BUILTIN_NAME.into(), bytes: BUILTIN_TEXT.into() };
    let builtin = File::parse(&builtin).expect(BROKEN);

    let mut merge = Merge::default();
    // The teams' files come last, so that the others keep their grants' names.
    let mut sources = Vec::from_iter(sources);
    sources.sort_by_key(|source| Owner::of(&source.name).team());
    let files: Vec<File> = sources
        .iter()
        .filter_map(|source| File::parse(source).map_err(|error| merge.errors.push(error)).ok())
        .collect();

    let keep_builtin = merge.setting("builtin", files.iter().map(|file| &file.builtin));
    let mode = merge.setting("defaults.mode", files.iter().map(|file| &file.mode));
    let profile = merge.setting("defaults.profile", files.iter().map(|file| &file.profile));
    let propagation =
        merge.setting("defaults.propagation", files.iter().map(|file| &file.propagation));
    let union_paths =
        merge.setting("defaults.union_paths", files.iter().map(|file| &file.union_paths));

    let (mut grants, mut unions) = (BTreeMap::new(), BTreeMap::new());
    for file in files {
        for mut grant in file.grants {
            // Teams do not know each other's names.
            let first: Option<&Sourced<Grant>> = grants.get(&grant.value.name);
            if let Some(team) = Owner::of(&grant.origin.file).team()
                && first.is_some_and(|first| Owner::of(&first.origin.file).team() != Some(team))
            {
                grant.value.name += &format!("@{team}");
            }
            let entry = grants.entry(grant.value.name.clone());
            merge.insert(entry, grant, |name| format!("grant {}", quoted(name)));
        }
        for union in file.unions {
            let entry = unions.entry((union.value.path.clone(), union.value.matches.clone()));
            merge.insert(entry, union, |(path, _)| format!("the union on {}", quoted(path)));
        }
    }
    if keep_builtin.is_none_or(|keep| keep.value) {
        for grant in builtin.grants {
            grants.entry(grant.value.name.clone()).or_insert(grant);
        }
        for union in builtin.unions {
            if !unions.keys().any(|(path, _)| *path == union.value.path) {
                unions.insert((union.value.path.clone(), None), union);
            }
        }
    }

    if !merge.errors.is_empty() {
        return Err(merge.errors);
    }
    let policy = Policy {
        mode: mode.or(builtin.mode).expect(BROKEN),
        profile: profile.or(builtin.profile).expect(BROKEN),
        propagation: propagation.or(builtin.propagation).expect(BROKEN),
        union_paths: union_paths.or(builtin.union_paths).expect(BROKEN),
        grants: grants.into_values().collect(),
        unions: unions.into_values().collect(),
    };
    Ok(Compiled { policy, warnings: merge.warnings })
}

#[derive(Default)]
struct Merge {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Merge {
    fn setting<'a, T: Clone + PartialEq + 'a>(
        &mut self,
        name: &str,
        values: impl Iterator<Item = &'a Option<Sourced<T>>>,
    ) -> Option<Sourced<T>> {
        let mut values = values.flatten();
        let first = values.next()?;
        values.for_each(|again| self.repeated(name, first, again));
        Some(first.clone())
    }

    fn insert<K: Ord, T: PartialEq>(
        &mut self,
        entry: Entry<K, Sourced<T>>,
        item: Sourced<T>,
        describe: impl Fn(&K) -> String,
    ) {
        match entry {
            Entry::Vacant(free) => drop(free.insert(item)),
            Entry::Occupied(first) => self.repeated(&describe(first.key()), first.get(), &item),
        }
    }

    fn repeated<T: PartialEq>(&mut self, what: &str, first: &Sourced<T>, again: &Sourced<T>) {
        let (list, how) = if first.value == again.value {
            (&mut self.warnings, "repeats")
        } else {
            (&mut self.errors, "conflicts with")
        };
        let message = format!("{what} {how} the one at {}; keep one of them", first.origin);
        list.push(Problem { origin: again.origin.clone(), message });
    }
}

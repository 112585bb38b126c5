//! Takes as much of a change as will pass, so that one owner's mistake holds nobody else back.

use std::collections::{BTreeMap, BTreeSet};

use super::{Files, Owner};

/// Why each change was not taken, by the team's ConfigMap. `None` is the chart's values.
pub type Held<E> = BTreeMap<Option<String>, E>;

pub struct Settled<E> {
    /// Each owner's new files, or else its old ones.
    pub files: Files,
    pub held: Held<E>,
}

/// All the reasons in one line.
pub fn reasons(held: &Held<String>) -> String {
    let reason = |(team, why): (&Option<String>, &String)| match team {
        Some(team) => format!("for the ConfigMap {team}, {why}"),
        None => why.clone(),
    };
    Vec::from_iter(held.iter().map(reason)).join("; ")
}

/// Goes from `old` toward `new`, as far as `test` allows. Of two changes that conflict, the chart's
/// is taken, or else that of the first ConfigMap by name.
pub fn settle<E>(
    old: &Files,
    new: &Files,
    mut test: impl FnMut(&Files) -> Result<(), E>,
) -> Settled<E> {
    let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    let mut waiting =
        Vec::from_iter(BTreeSet::from_iter(changed.map(|name| Owner::of(name).team())));
    let mut settled = Settled { files: old.clone(), held: Held::new() };
    while !waiting.is_empty() {
        settled.held.clear();
        settled.take(&waiting, new, &mut test);
        if settled.held.len() == waiting.len() {
            break;
        }
        // A change may have needed one that was taken after it, as when a grant moves.
        waiting.retain(|team| settled.held.contains_key(&team.map(Into::into)));
    }
    settled
}

impl<E> Settled<E> {
    /// Tries these owners' changes together, and failing that, each half of them. They are sorted.
    fn take(
        &mut self,
        teams: &[Option<&str>],
        new: &Files,
        test: &mut impl FnMut(&Files) -> Result<(), E>,
    ) {
        let is_theirs = |name: &str| teams.binary_search(&Owner::of(name).team()).is_ok();
        let kept = self.files.iter().filter(|(name, _)| !is_theirs(name));
        let all = kept.chain(new.iter().filter(|(name, _)| is_theirs(name)));
        let files = all.map(|(name, text)| (name.clone(), text.clone())).collect();
        match (test(&files), teams) {
            (Ok(()), _) => self.files = files,
            (Err(why), [team]) => drop(self.held.insert(team.map(Into::into), why)),
            (Err(_), _) => {
                drop(files);
                let (first, second) = teams.split_at(teams.len() / 2);
                self.take(first, new, test);
                self.take(second, new, test);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(texts: &[(&str, &str)]) -> Files {
        texts.iter().map(|(owner, text)| (format!("chart-{owner}.toml"), (*text).into())).collect()
    }

    /// Something must say "needed", and nothing "wrong".
    fn test(files: &Files) -> Result<(), ()> {
        let has = |word| files.values().any(|text| text == word);
        if has("needed") && !has("wrong") { Ok(()) } else { Err(()) }
    }

    #[test]
    fn a_wrong_config_map_keeps_all_of_its_old_files_and_the_others_go_on() {
        let old = files(&[("apps", "needed"), ("b@x", "old"), ("b@y", "old"), ("c@x", "revoked")]);
        let new = files(&[("apps", "needed"), ("a@x", "new"), ("b@x", "wrong"), ("d@x", "wrong")]);
        let Settled { files: taken, held } = settle(&old, &new, test);
        let wanted = [("apps", "needed"), ("a@x", "new"), ("b@x", "old"), ("b@y", "old")];
        assert_eq!(taken, files(&wanted));
        assert_eq!(Vec::from_iter(held.into_keys()), [Some("b".into()), Some("d".into())]);
    }

    #[test]
    fn a_grant_moves_to_a_later_owner_past_a_wrong_one() {
        let new = files(&[("b@x", "wrong"), ("c@x", "needed")]);
        let settled = settle(&files(&[("apps", "needed")]), &new, test);
        assert_eq!((settled.files, settled.held.len()), (files(&[("c@x", "needed")]), 1));
    }

    #[test]
    fn one_mistake_among_a_thousand_config_maps_takes_few_tests() {
        let mut new =
            Files::from_iter((0..1000).map(|it| (format!("chart-{it}@x.toml"), "needed".into())));
        new.insert("chart-500@x.toml".into(), "wrong".into());
        let mut tests = 0;
        let settled = settle(&Files::new(), &new, |files| {
            tests += 1;
            test(files)
        });
        assert_eq!(settled.files.len(), 999);
        assert!(tests <= 22, "{tests}");
    }
}

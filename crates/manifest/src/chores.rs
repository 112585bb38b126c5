//! What an init container plainly runs. This is a guess from its words, and bears on no verdict.

use std::path::PathBuf;

use mountwarden_policy::clean;
use mountwarden_policy::sysctl::Setting;

use crate::field::{Field, Set};

/// A longer script is not plain.
const MAX_BYTES: usize = 16 << 10;
/// Words that come before a command's own name.
#[rustfmt::skip]
const LEADS: &[&str] = &[
    "!", "{", "ash", "bash", "busybox", "do", "else", "exec", "if", "sh", "sudo", "then", "xargs",
];

pub enum Chore {
    Sysctl(Setting),
    /// With the absolute paths that it names.
    Chown(Vec<PathBuf>),
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
}

/// `None` if there are none.
pub fn of(container: &Field) -> Option<Set<Vec<Chore>>> {
    let lists = ["command", "args"].map(|key| container.get(key).ok().filter(Field::is_set));
    let items = lists.iter().flatten().flat_map(|list| list.items().into_iter().flatten());
    let words = Vec::from_iter(items.filter_map(|item| item.text().ok()));
    if words.iter().map(String::len).sum::<usize>() > MAX_BYTES {
        return None;
    }
    // Any word may be a script.
    let pieces = words.iter().flat_map(|word| word.split(['\n', ';', '&', '|']));
    let scripts = Vec::from_iter(pieces.filter_map(shlex::split));
    let commands = scripts.iter().chain([&words]).flat_map(|it| it.split(|word| word == "-exec"));
    let chores = Vec::from_iter(commands.flat_map(in_command));
    lists.iter().flatten().next().filter(|_| !chores.is_empty()).map(|list| list.set_to(chores))
}

fn in_command(words: &[String]) -> Vec<Chore> {
    let name_of = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let mut words = (words.iter().filter(|word| !word.starts_with('-')))
        .skip_while(|word| LEADS.contains(&&*name_of(word)));
    let (program, rest) = (words.next().map(|word| name_of(word)), Vec::from_iter(words));
    let paths = rest.iter().filter(|word| word.starts_with('/'));
    let paths = Vec::from_iter(paths.map(|path| clean(path.trim_end_matches('*'))));
    let sysctl = |entry: &str| Setting::parse(entry).map(Chore::Sysctl);
    match (program.as_deref(), &paths[..]) {
        (Some("sysctl"), _) => rest.iter().filter_map(|entry| sysctl(entry)).collect(),
        (Some("echo"), _) => {
            let line = Vec::from_iter(rest.iter().map(|word| word.as_str())).join(" ");
            let (value, file) = line.split_once('>').unwrap_or_default();
            let name = file.trim().strip_prefix("/proc/sys/");
            name.and_then(|name| sysctl(&format!("{name}={value}"))).into_iter().collect()
        }
        (Some("chown"), _) if !rest.is_empty() => vec![Chore::Chown(paths)],
        (Some("cp"), [sources @ .., to]) => {
            sources.iter().map(|from| Chore::Copy { from: from.clone(), to: to.clone() }).collect()
        }
        _ => Vec::new(),
    }
}

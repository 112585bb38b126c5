//! Reads runc's and crun's command line as far as a verdict needs. It is never changed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// `create` and `run`.
    Create,
    Restore,
    Exec,
    /// crun's `mounts add|remove ID FILE`.
    Mounts,
    /// `kill` and `delete`.
    Kill,
    Other,
    /// An option that we do not know may have taken a value, and a judged command follows.
    Obscured,
}

/// An option that takes a value: its name, and its letter if it has one.
type Valued = (&'static str, Option<u8>);

#[rustfmt::skip]
const GLOBAL: &[Valued] = &[
    ("root", None), ("log", None), ("log-format", None), ("log-level", None), ("criu", None),
    ("rootless", None), ("cgroup-manager", None),
];
#[rustfmt::skip]
const CREATE: &[Valued] = &[
    ("bundle", Some(b'b')), ("config", Some(b'f')), ("console-socket", None), ("pid-file", None),
    ("pidfd-socket", None), ("preserve-fds", None), ("image-path", None), ("work-path", None),
    ("manage-cgroups-mode", None), ("empty-ns", None), ("lsm-profile", None),
    ("lsm-mount-context", None), ("network-lock", None),
];
#[rustfmt::skip]
const EXEC: &[Valued] = &[
    ("process", Some(b'p')), ("cap", Some(b'c')), ("user", Some(b'u')), ("env", Some(b'e')),
    ("additional-gids", Some(b'g')), ("apparmor", None), ("process-label", None), ("cwd", None),
    ("console-socket", None), ("pid-file", None), ("pidfd-socket", None), ("preserve-fds", None),
    ("cgroup", None),
];
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "debug", "systemd-cgroup", "detach", "keep", "tty", "no-pivot", "no-new-keyring",
    "no-subreaper", "no-new-privs", "ignore-paused", "help", "version",
];

#[derive(Debug)]
pub struct CommandLine<'a> {
    pub verb: Verb,
    options: Vec<(&'static str, &'a OsStr)>,
    pub operands: Vec<&'a OsStr>,
    saw_unknown_option: bool,
}

fn verb_named(word: &OsStr) -> Option<Verb> {
    Some(match word.to_str()? {
        "create" | "run" => Verb::Create,
        "restore" => Verb::Restore,
        "exec" => Verb::Exec,
        "mounts" => Verb::Mounts,
        "kill" | "delete" => Verb::Kill,
        _ => return None,
    })
}

impl<'a> CommandLine<'a> {
    pub fn parse(args: &'a [OsString]) -> Self {
        let (options, operands) = Default::default();
        let mut line = Self { verb: Verb::Other, options, operands, saw_unknown_option: false };
        let mut args = args.iter().map(OsString::as_os_str);
        let Some(command) = line.options_until_operand(&mut args, GLOBAL) else { return line };
        line.verb = verb_named(command).unwrap_or(Verb::Other);
        match line.verb {
            // runc takes their options after the id too.
            Verb::Create | Verb::Restore => {
                while let Some(operand) = line.options_until_operand(&mut args, CREATE) {
                    line.operands.push(operand);
                }
            }
            // What follows the id is the tenant's command.
            Verb::Exec => {
                let id = line.options_until_operand(&mut args, EXEC);
                line.operands.extend(id);
            }
            Verb::Mounts => {
                let first = line.options_until_operand(&mut args, &[]);
                line.operands.extend(first.into_iter().chain(args));
            }
            _ => {
                let is_judged = |word| verb_named(word).is_some_and(|verb| verb != Verb::Kill);
                if line.saw_unknown_option && args.any(is_judged) {
                    line.verb = Verb::Obscured;
                }
            }
        }
        line
    }

    fn options_until_operand(
        &mut self,
        args: &mut impl Iterator<Item = &'a OsStr>,
        valued: &[Valued],
    ) -> Option<&'a OsStr> {
        loop {
            let arg = args.next()?;
            match arg.as_bytes() {
                b"--" => return args.next(),
                [b'-', b'-', word @ ..] => self.long_option(word, true, args, valued),
                [b'-', word @ ..] if !word.is_empty() => {
                    self.long_option(word, false, args, valued) || self.letters(word, args, valued)
                }
                _ => return Some(arg),
            };
        }
    }

    /// runc takes a long option after one dash or two. crun takes the start of one after two.
    fn long_option(
        &mut self,
        word: &'a [u8],
        two_dashes: bool,
        args: &mut impl Iterator<Item = &'a OsStr>,
        valued: &[Valued],
    ) -> bool {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        let (name, attached) =
            (parts.next().unwrap_or_default(), parts.next().map(OsStr::from_bytes));
        if let Some(switch) = SWITCHES.iter().find(|switch| switch.as_bytes() == name) {
            self.options.push((switch, attached.unwrap_or("true".as_ref())));
            return true;
        }
        let exact = |(long, letter): &&Valued| {
            long.as_bytes() == name || letter.is_some_and(|l| [l] == name)
        };
        let begun = |(long, _): &&Valued| {
            two_dashes && !name.is_empty() && long.as_bytes().starts_with(name)
        };
        match valued.iter().find(exact).or_else(|| valued.iter().find(begun)) {
            Some((long, _)) => {
                self.options.extend(attached.or_else(|| args.next()).map(|value| (*long, value)));
                true
            }
            None => {
                self.saw_unknown_option |= attached.is_none();
                false
            }
        }
    }

    /// crun's `-db DIR` and `-bDIR`.
    fn letters(
        &mut self,
        word: &'a [u8],
        args: &mut impl Iterator<Item = &'a OsStr>,
        valued: &[Valued],
    ) -> bool {
        let switches = word.iter().take_while(|letter| b"dt".contains(letter)).count();
        let Some((letter, rest)) = word[switches..].split_first() else { return true };
        let Some((long, _)) = valued.iter().find(|(_, own)| *own == Some(*letter)) else {
            return false;
        };
        let value = if rest.is_empty() { args.next() } else { Some(OsStr::from_bytes(rest)) };
        self.options.extend(value.map(|value| (*long, value)));
        true
    }

    pub fn values(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &'a OsStr> {
        self.options.iter().filter(move |(option, _)| *option == name).map(|(_, value)| *value)
    }

    /// The last one counts.
    pub fn value(&self, name: &'static str) -> Option<&'a OsStr> {
        self.values(name).next_back()
    }

    /// The runtime will only print its help.
    pub fn asks_for_help(&self) -> bool {
        self.id().is_none() && self.value("bundle").is_none()
    }

    pub fn id(&self) -> Option<&'a str> {
        Some(self.operands.last()?.to_str().unwrap_or("\u{fffd}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn every_spelling_of_the_bundle_is_found() {
        for line in [
            "--root /r --log /l --log-format json create --bundle /b --pid-file /p id",
            "--root=/r --systemd-cgroup run -d -b /b id",
            "-root /r create -bundle=/b id",
            "create id --bundle /b",
            "create --bundle /other --bundle /b id",
            "run -db /b id",
            "run -b/b id",
            "run -b=/b id",
            "run --b /b id",
            "create --bun /b -- id",
            "--root create run --pid-file --bundle --bundle /b id",
        ] {
            let args = words(line);
            let parsed = CommandLine::parse(&args);
            let found = (parsed.verb, parsed.value("bundle"), parsed.id());
            assert_eq!(found, (Verb::Create, Some("/b".as_ref()), Some("id")), "{line}");
        }
    }

    #[test]
    fn an_execs_command_is_not_read_as_options() {
        let args = words("exec -c CAP_A --cap=CAP_B id ls --cap CAP_C");
        assert_eq!(Vec::from_iter(CommandLine::parse(&args).values("cap")), ["CAP_A", "CAP_B"]);
    }

    #[test]
    fn a_container_named_like_a_command_is_not_one() {
        for (line, verb) in [("state create", Verb::Other), ("--debug delete run", Verb::Kill)] {
            assert_eq!(CommandLine::parse(&words(line)).verb, verb, "{line}");
        }
    }

    #[test]
    fn an_unknown_option_cannot_hide_a_start() {
        assert_eq!(CommandLine::parse(&words("--new value create id")).verb, Verb::Obscured);
        assert_eq!(CommandLine::parse(&words("--new create id")).verb, Verb::Create);
        assert_eq!(CommandLine::parse(&words("--new=value state run")).verb, Verb::Other);
    }

    #[test]
    fn fuzz_a_start_is_judged_with_its_own_bundle_whatever_the_other_options_hold() {
        let rounds = std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["-", "--", "=", "b", "d", "root", "log", "create", "kill", "exec", "\u{ff}", ""];
        for _ in 0..rounds {
            let word = |random: &mut fastrand::Rng| -> OsString {
                (0..random.usize(..4))
                    .map(|_| random.choice(pieces).unwrap())
                    .collect::<String>()
                    .into()
            };
            let mut args = Vec::new();
            for _ in 0..random.usize(..3) {
                args.push(format!("--{}", random.choice(GLOBAL).unwrap().0).into());
                args.push(word(&mut random));
            }
            args.push("run".into());
            let mut noise = args.clone();
            noise.extend((0..random.usize(..6)).map(|_| word(&mut random)));
            assert_eq!(CommandLine::parse(&noise).verb, Verb::Create, "{noise:?}");

            // Values that look like options or commands must not move the bundle or the id.
            let bundle = word(&mut random);
            let flag = random.choice(["--bundle", "-bundle", "-b", "-db"]).unwrap();
            let mut groups = vec![vec![flag.into(), bundle.clone()], vec!["id".into()]];
            for _ in 0..random.usize(..4) {
                let name = random.choice(&CREATE[1..]).unwrap().0;
                groups.push(vec![format!("--{name}").into(), word(&mut random)]);
            }
            random.shuffle(&mut groups);
            args.extend(groups.into_iter().flatten());
            let parsed = CommandLine::parse(&args);
            assert_eq!(
                (parsed.value("bundle"), parsed.id()),
                (Some(&*bundle), Some("id")),
                "{args:?}"
            );
        }
    }
}

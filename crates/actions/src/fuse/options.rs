//! The mount options that a container may ask for.

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::mounts::{self, Flags, HARMLESS};
use mountwarden_policy::quoted;

/// The kernel takes no longer value.
const MAX_NAME: usize = 255;

/// Passed to the kernel as they are.
const SWITCHES: &[&str] = &["allow_other", "default_permissions", "dirsync", "sync"];

/// They ask for the default, or speak to programs other than the kernel.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "", "async", "defaults", "large_read", "nonempty", "nostrictatime", "relatime", "strictatime", "_netdev",
];

/// `mount.fuse` adds these by itself, so they are no reason to refuse.
const UNSAFE: &[&str] = &["dev", "suid"];

/// The agent sets these from what it sees, as fusermount does.
const OVERRIDDEN: &[&str] = &["fd", "rootmode", "user_id", "group_id", "user"];

#[derive(Debug, PartialEq)]
pub struct Options {
    pub flags: Flags,
    pub switches: Vec<&'static str>,
    pub fsname: Option<String>,
    pub subtype: Option<String>,
    pub max_read: Option<u32>,
    pub auto_unmount: bool,
    /// Asked for, and left out with a warning.
    pub dropped: Vec<&'static str>,
}

impl Options {
    pub fn parse(text: &str) -> Result<Self> {
        let (switches, fsname, subtype, max_read, auto_unmount, dropped) = Default::default();
        let mut options =
            Self { flags: HARMLESS, switches, fsname, subtype, max_read, auto_unmount, dropped };
        for option in split(text) {
            options.add(&option).with_context(|| format!("the option {}", quoted(&option)))?;
        }
        Ok(options)
    }

    fn add(&mut self, option: &str) -> Result<()> {
        let lifted = match option {
            "rw" => mounts::flag_named("ro"),
            "exec" | "atime" | "diratime" | "symfollow" => {
                mounts::flag_named(&format!("no{option}"))
            }
            _ => None,
        };
        if let Some(flag) = lifted {
            self.flags -= flag;
        } else if let Some(flag) = mounts::flag_named(option) {
            self.flags |= flag;
        } else if let Some(switch) = SWITCHES.iter().find(|&&switch| switch == option) {
            self.switches.retain(|earlier| earlier != switch);
            self.switches.push(switch);
        } else if let Some(name) = UNSAFE.iter().find(|&&name| name == option) {
            self.dropped.push(name);
        } else {
            match option.split_once('=') {
                None if option == "auto_unmount" => self.auto_unmount = true,
                Some(("fsname", value)) => self.fsname = name(value)?,
                Some(("subtype", value)) => self.subtype = name(value)?,
                Some(("max_read", value)) => {
                    self.max_read = Some(value.parse().context("it needs a number")?)
                }
                Some((key, _)) if OVERRIDDEN.contains(&key) => {}
                _ if IGNORED.contains(&option) || option.starts_with("x-") => {}
                _ => bail!("it is not allowed"),
            }
        }
        Ok(())
    }
}

/// A file system's name. Only a label in the mount table, so one that is too long is cut.
fn name(value: &str) -> Result<Option<String>> {
    ensure!(!value.contains(char::is_control), "it has a control character");
    let end = (0..=MAX_NAME.min(value.len())).rfind(|&end| value.is_char_boundary(end));
    Ok(end.filter(|&end| end > 0).map(|end| value[..end].into()))
}

/// At commas, which a backslash escapes.
fn split(text: &str) -> Vec<String> {
    let (mut options, mut current, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            ',' => options.push(std::mem::take(&mut current)),
            '\\' => current.extend(characters.next()),
            _ => current.push(character),
        }
    }
    options.push(current);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        let options = Options::parse(r"ro,fsname=a\,allow_other\\,max_read=4096").unwrap();
        assert_eq!(options.fsname.as_deref(), Some(r"a,allow_other\"));
        assert_eq!((options.switches.len(), options.max_read), (0, Some(4096)));
        assert_eq!(options.flags, HARMLESS | mounts::READ_ONLY);
    }

    #[test]
    fn what_would_lend_privilege_is_refused_by_name() {
        for option in ["blkdev", "context=x", "rootcontext=x", "bind", "fsname=a\nb"] {
            let error = Options::parse(&format!("rw,{option}")).unwrap_err();
            assert!(error.to_string().contains(&quoted(option)), "{error}");
        }
    }

    #[test]
    fn fuzz_no_options_lift_nosuid_or_nodev() {
        let rounds = std::env::var("FUZZ_ROUNDS").map_or(50_000, |rounds| rounds.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(3);
        let long = "é".repeat(200);
        let pieces = [
            ",", ",", ",", "\\", "=", "no", "suid", "dev", "exec", "rw", "ro", "fsname=", "x-",
            "\0", &long,
        ];
        let mut accepted = 0;
        for _ in 0..rounds {
            let text: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            let Ok(options) = Options::parse(&text) else { continue };
            accepted += 1;
            assert!(options.flags.contains(HARMLESS), "{text:?}");
            assert!(
                options.fsname.is_none_or(|name| name.len() <= MAX_NAME && !name.contains('\0')),
                "{text:?}"
            );
        }
        assert!(accepted > rounds / 20);
    }
}

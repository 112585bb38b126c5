//! `mountwarden explain`, the man pages and the completions.

use mountwarden_policy::{Keyword, Rule};

use crate::desk::*;

#[test]
fn explain_says_what_one_rule_guards_and_the_narrower_way() {
    let text = Desk::new().run("explain privileged", 0).stdout;
    assert_contains(&text, &["Guards", "Instead", "mountwarden/fuse", "privileged = true"]);
    assert_eq!(text.matches("Guards").count(), 1);
}

#[test]
fn explain_covers_every_rule_within_a_terminals_width() {
    let desk = Desk::new();
    let lines = desk.run("explain --json", 0).json();
    assert!(lines.iter().map(|line| &line["rule"]).eq(Rule::ALL.iter().map(|rule| rule.word())));
    assert!(desk.run("explain", 0).stdout.lines().all(|line| line.len() <= 80));
}

#[test]
fn an_unknown_rule_is_bad_input_and_the_rules_are_listed() {
    assert_contains(&Desk::new().run("explain hostpath", 2).stderr, &["host-path", "mount-leak"]);
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let desk = Desk::new();
    desk.run("man share/man1", 0);
    for (page, word) in [("", "Exit status"), ("-check", "SPEC"), ("-policy-lint", "strict")] {
        let path = desk.path(&format!("share/man1/mountwarden{page}.1"));
        assert_contains(&std::fs::read_to_string(path).unwrap(), &[".TH", word]);
    }
}

#[test]
fn bash_completes_a_rules_name() {
    let desk = Desk::new();
    let ask = "COMP_WORDS=(mountwarden explain host-pa) COMP_CWORD=2
               _mountwarden mountwarden host-pa explain; echo ${COMPREPLY[@]}";
    desk.write("complete", desk.run("completions bash", 0).stdout + ask);
    let bash = std::process::Command::new("bash").arg(desk.path("complete")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&bash.stdout), "host-path\n");
}

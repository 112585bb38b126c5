//! Results as SARIF 2.1.0, which CI systems show beside the lines of a change.

use std::path::Path;

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_manifest::{Judge, Judgement, Note, Position};
use mountwarden_policy::language::writer;
use mountwarden_policy::{Decision, Identity, Keyword, Rule, Verdict, printable, quoted};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Report, UNJUDGED};
use crate::inputs::Read;

/// The id of a result that belongs to no rule.
const GENERAL: &str = "general";

#[derive(Default)]
pub struct Sarif {
    results: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
struct Log<'a> {
    version: &'a str,
    runs: [Run<'a>; 1],
}

#[derive(Serialize)]
struct Run<'a> {
    tool: Value,
    invocations: [Value; 1],
    results: &'a [Box<RawValue>],
}

impl Sarif {
    fn add(
        &mut self,
        rule: Option<Rule>,
        level: &str,
        text: &str,
        file: &Path,
        line: usize,
    ) -> Result<()> {
        let location =
            json!({"artifactLocation": {"uri": uri(file)}, "region": {"startLine": line}});
        self.results.push(to_raw_value(&json!({
            "ruleId": rule.map_or(GENERAL, Rule::word),
            "level": level,
            "message": message(text),
            "locations": [{"physicalLocation": location}],
        }))?);
        Ok(())
    }
}

fn level(verdict: Verdict) -> &'static str {
    if verdict == Verdict::Deny { "error" } else { "warning" }
}

/// Even in plain text, SARIF reads `{0}` as a placeholder and `[text](target)` as a link.
fn message(text: &str) -> Value {
    let mut text = printable(text).replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text =
            text.replace('\\', r"\\").replace('[', r"\[").replace("](", "] (").replace(']', r"\]");
    }
    json!({"text": text})
}

/// A file's URI. A relative path stays so, for CI to find it in the checkout.
fn uri(path: &Path) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let bytes = path.strip_prefix(".").unwrap_or(path).as_os_str().as_encoded_bytes();
    format!("{}{}", if path.is_absolute() { "file://" } else { "" }, percent_encode(bytes, ESCAPED))
}

fn rules() -> impl Iterator<Item = Value> {
    let general = json!({"id": GENERAL, "shortDescription": message("A remark on no one rule")});
    let described = Rule::ALL.iter().map(|rule| {
        let guide = rule.definition();
        json!({
            "id": rule,
            "shortDescription": message(&format!("The rule {rule}")),
            "fullDescription": message(guide.guards),
            "help": message(guide.instead),
        })
    });
    described.chain([general])
}

impl Report for Sarif {
    fn spec(&mut self, path: &Path, identity: &Identity, decision: &Decision) -> Result<()> {
        for it in &decision.violations {
            let text = format!("{identity}: {}", it.message);
            self.add(Some(it.rule), level(decision.verdict), &text, path, 1)?;
        }
        for it in &decision.warnings {
            self.add(it.rule, "warning", &format!("{identity}: {}", it.message), path, 1)?;
        }
        Ok(())
    }

    fn workload(&mut self, judge: &Judge, judgement: &Judgement) -> Result<()> {
        if judge.repeats_its_owner(judgement) {
            return Ok(());
        }
        let workload = judgement.workload;
        let file = Path::new(&*workload.file);
        let text = |container: Option<&str>, place: &Position, message: &str| {
            let who = container.map(|name| format!(", container {}", quoted(name)));
            format!("{workload}{}, {}: {message}", who.unwrap_or_default(), place.field)
        };
        for it in &judgement.findings {
            let mut text = text(it.container, &it.place, &it.violation.message);
            if let Some(advice) = judgement.advice_for(it.container) {
                text += &format!(". Better: {advice}");
            }
            if let Some(grant) = judgement.grant(it.container, &it.violation.needs) {
                let allows = writer::allowance(&grant.allows).join(", ");
                text += &format!(". The grant would be {allows}");
            }
            self.add(Some(it.violation.rule), level(it.verdict), &text, file, it.place.line)?;
        }
        for Note { container, place, rule, message } in &judgement.advice {
            if judgement.findings.iter().all(|it| it.container != *container) {
                self.add(*rule, "note", &text(*container, place, message), file, place.line)?;
            }
        }
        // What merely depends on the node would mark nearly every line of a change.
        for Note { container, place, rule, message } in &judgement.warnings {
            self.add(*rule, "warning", &text(*container, place, message), file, place.line)?;
        }
        Ok(())
    }

    fn finish(&mut self, read: &Read) -> Result<()> {
        for it in &read.inventory.unjudged {
            let text = format!("{UNJUDGED}: {}", it.message);
            self.add(None, "warning", &text, Path::new(&*it.file), it.place.line)?;
        }
        let errors = read.errors.iter().map(|text| ("error", text));
        let notifications = errors
            .chain(read.notes.iter().map(|text| ("warning", text)))
            .map(|(level, text)| json!({"level": level, "message": message(text)}));
        let run = Run {
            tool: json!({"driver": {
                "name": "mountwarden",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(rules()),
            }}),
            invocations: [json!({
                "executionSuccessful": read.errors.is_empty(),
                "toolExecutionNotifications": Vec::from_iter(notifications),
            })],
            results: &self.results,
        };
        output::json_line(&Log { version: "2.1.0", runs: [run] })
    }
}

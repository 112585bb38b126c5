//! A line of JSON for each result.

use std::path::Path;

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_manifest::{Judge, Judgement, Note, Position, Unjudged};
use mountwarden_policy::language::writer;
use mountwarden_policy::plan::Step;
use mountwarden_policy::{Decision, Identity, Keyword, Rule};
use serde::Serialize;
use serde_json::json;

use super::{Report, UNJUDGED};
use crate::inputs::Read;

pub(super) struct Json;

#[derive(Default, Serialize)]
pub struct Line<'a> {
    spec: &'a str,
    line: usize,
    kind: &'a str,
    namespace: &'a str,
    name: String,
    owner: Option<String>,
    verdict: &'static str,
    violations: Vec<Entry<'a>>,
    advice: Vec<Entry<'a>>,
    warnings: Vec<Entry<'a>>,
    depends: Vec<Entry<'a>>,
    plan: Vec<Planned<'a>>,
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    rule: Option<Rule>,
    message: &'a str,
    file: &'a str,
    line: usize,
    container: Option<&'a str>,
    field: &'a str,
    instead: Option<String>,
    grant: Option<String>,
}

#[derive(Serialize)]
struct Planned<'a> {
    #[serde(flatten)]
    step: &'a Step,
    container: &'a str,
}

impl Report for Json {
    fn spec(&mut self, path: &Path, _: &Identity, decision: &Decision) -> Result<()> {
        let Decision { verdict, violations, plan, warnings, .. } = decision;
        output::json_line(&json!({
            "spec": path.to_string_lossy(),
            "verdict": verdict,
            "violations": violations,
            "plan": plan,
            "warnings": warnings,
        }))
    }

    fn workload(&mut self, _: &Judge, judgement: &Judgement) -> Result<()> {
        output::json_line(&Line::of(judgement))
    }

    fn finish(&mut self, read: &Read) -> Result<()> {
        read.inventory.unjudged.iter().try_for_each(|unjudged| {
            let Unjudged { file, line, kind, namespace, name, place, message } = unjudged;
            let (field, name) = (&*place.field, name.clone());
            let warnings =
                vec![Entry { message, file, line: place.line, field, ..Entry::default() }];
            let (spec, line, verdict) = (&**file, *line, UNJUDGED);
            output::json_line(&Line {
                spec,
                line,
                kind,
                namespace,
                name,
                verdict,
                warnings,
                ..Line::default()
            })
        })
    }
}

impl<'a> Line<'a> {
    pub fn of(judgement: &'a Judgement) -> Self {
        let Judgement { workload, owner, verdict, findings, advice, warnings, depends, plan } =
            judgement;
        let entry = |rule, message, container, place: &'a Position| Entry {
            rule,
            message,
            file: &workload.file,
            line: place.line,
            container,
            field: &place.field,
            instead: None,
            grant: None,
        };
        let note = |it: &'a Note| entry(it.rule, &*it.message, it.container, &it.place);
        let violations = findings.iter().map(|it| Entry {
            instead: (judgement.advice_for(it.container))
                .or_else(|| Some(it.violation.rule.definition().instead.into())),
            grant: judgement.grant(it.container, &it.violation.needs).as_ref().map(writer::grant),
            ..entry(Some(it.violation.rule), &it.violation.message, it.container, &it.place)
        });
        Self {
            spec: &workload.file,
            line: workload.line,
            kind: &workload.kind,
            namespace: &workload.namespace,
            name: workload.name(),
            owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name())),
            verdict: verdict.word(),
            violations: violations.collect(),
            advice: advice.iter().map(note).collect(),
            warnings: warnings.iter().map(note).collect(),
            depends: depends.iter().map(note).collect(),
            plan: plan.iter().map(|(container, step)| Planned { step, container }).collect(),
        }
    }
}

//! The decisions on a workload's containers, gathered into one result.

use mountwarden_policy::plan::Step;
use mountwarden_policy::{
    Allowance, Decision, Grant, Match, NAMESPACE_PLACEHOLDER, Rule, Strategy, Verdict, Violation,
    Warning, clean, fits, quoted,
};

use crate::field::Set;
use crate::forecast::Subject;
use crate::pod::Source;
use crate::{Position, Workload, blame, names};

pub struct Judgement<'a> {
    pub workload: &'a Workload,
    /// The topmost workload in the input that made this one.
    pub owner: Option<&'a Workload>,
    /// The worst of its containers'.
    pub verdict: Verdict,
    pub findings: Vec<Finding<'a>>,
    pub warnings: Vec<Note<'a>>,
    /// What to write instead.
    pub advice: Vec<Note<'a>>,
    /// What only the node or the image can settle.
    pub depends: Vec<Note<'a>>,
    /// Each step with its container.
    pub plan: Vec<(&'a str, Step)>,
}

pub struct Finding<'a> {
    /// `None` for the pod's own fields.
    pub container: Option<&'a str>,
    pub place: Position,
    pub verdict: Verdict,
    pub violation: Violation,
}

#[derive(PartialEq)]
pub struct Note<'a> {
    pub container: Option<&'a str>,
    pub place: Position,
    pub rule: Option<Rule>,
    pub message: String,
}

impl<'a> Subject<'a> {
    pub(crate) fn note(self, place: &Position, rule: Option<Rule>, message: String) -> Note<'a> {
        Note { container: self.container.map(|it| &*it.name), place: place.clone(), rule, message }
    }
}

impl Finding<'_> {
    /// Whether `other` adds nothing to this one.
    pub(crate) fn says(&self, other: &Finding) -> bool {
        let is_for_its_container = self.container == other.container
            || self.container.is_none() && self.place == other.place;
        is_for_its_container && self.verdict >= other.verdict && self.violation == other.violation
    }
}

impl<'a> Judgement<'a> {
    /// Adds a decision. The plan and the warnings are those of the workload's first pod.
    pub(crate) fn absorb(&mut self, subject: Subject<'a>, decision: Decision, is_first_pod: bool) {
        let Decision { verdict, violations, warnings, plan, .. } = decision;
        let container = subject.container.map(|container| container.name.as_str());
        self.verdict = self.verdict.max(verdict);
        for violation in violations {
            let place = blame::place(subject, violation.rule, &violation.needs);
            let finding = Finding { container, place, verdict, violation };
            if !self.findings.iter().any(|earlier| earlier.says(&finding)) {
                self.findings.push(finding);
            }
        }
        let Some(own) = subject.container.filter(|_| is_first_pod) else { return };
        self.warnings.extend(plan.steps.iter().filter_map(|step| note_size_limit(subject, step)));
        self.plan.extend(plan.steps.into_iter().filter(Step::supplies).map(|it| (&*own.name, it)));
        self.warnings.extend(warnings.into_iter().map(|warning| {
            let blamed = warning.rule.map(|it| blame::place(subject, it, &Allowance::default()));
            let place = blamed.as_ref().unwrap_or(&subject.pod.place);
            subject.note(place, warning.rule, warning.message)
        }));
    }

    /// Warns of the annotations that are idle for every container, given each one's warnings.
    pub(crate) fn note_idle_annotations(&mut self, idle: Vec<Vec<Warning>>) {
        let for_all = idle.into_iter().reduce(|mut so_far, next| {
            so_far.retain(|it| next.contains(it));
            so_far
        });
        let Workload { pod, misplaced, .. } = self.workload;
        let note = |place, message| Subject { pod, container: None }.note(place, None, message);
        for Warning { idle_annotation, message, .. } in for_all.unwrap_or_default() {
            let set = idle_annotation.and_then(|key| pod.annotations.get(&key));
            self.warnings.push(note(set.map_or(&pod.place, |set| &set.place), message));
        }
        self.warnings.extend(misplaced.iter().map(|Set { value: key, place }| {
            note(place, format!("ignored {}: it belongs in the pod's template", quoted(key)))
        }));
    }

    pub(crate) fn note_partial_grants(&mut self, grants: &[&Grant], pods: &[String]) {
        for grant in grants {
            let may_fit = |pod: &String| grant.matches.pod.iter().any(|it| names::may_fit(it, pod));
            if let Some(missed) = pods.iter().find(|pod| !fits_pod(grant, pod))
                && pods.iter().any(may_fit)
            {
                let message = format!(
                    "grant {} fits only some of its pods' names: it must also fit {}",
                    quoted(&grant.name),
                    quoted(names::shown(missed))
                );
                let place = Position { line: self.workload.line, field: "metadata.name".into() };
                self.warnings.push(Note { container: None, place, rule: None, message });
            }
        }
    }

    /// The advice for one of its containers in one text, if there is any.
    pub fn advice_for(&self, container: Option<&str>) -> Option<String> {
        let own = self.advice.iter().filter(|it| it.container == container);
        own.map(|it| it.message.clone()).reduce(|so_far, next| format!("{so_far}. Also, {next}"))
    }

    /// Whether both break the same rules to the same effect, and are supplied the same.
    pub fn fares_as(&self, other: &Self) -> bool {
        let steps = |it: &Self| Vec::from_iter(it.plan.iter().map(|it| (it.0, it.1.to_string())));
        let says_all = |one: &Self, other: &Self| {
            other.findings.iter().all(|it| one.findings.iter().any(|own| own.says(it)))
        };
        says_all(self, other) && says_all(other, self) && steps(self) == steps(other)
    }

    /// The narrowest grant that gives one of its containers, or the whole pod, what it `needs`.
    /// `None` if no grant would help, or if the pod's own text would be read as a pattern.
    pub fn grant(&self, container: Option<&str>, needs: &Allowance) -> Option<Grant> {
        let Workload { namespace, name, owners, .. } = self.workload;
        let own = [namespace, name].into_iter().chain(owners.iter().map(|(_, name)| name));
        let asked = needs
            .host_paths
            .iter()
            .map(|open| &open.path)
            .chain(&needs.sysctls)
            .chain(&needs.devices);
        let mut texts = own.chain(asked).map(String::as_str).chain(container);
        let is_literal = !texts.any(|it| it.contains('*') || it.contains(NAMESPACE_PLACEHOLDER));
        (is_literal && *needs != Allowance::default()).then(|| {
            let pod = self.workload.pod_pattern();
            let parts = [namespace.as_str(), pod.trim_end_matches(['-', '*'])];
            Grant {
                name: Vec::from_iter(parts.into_iter().chain(container)).join("/"),
                matches: Match {
                    namespace: [namespace.clone()].into(),
                    pod: [pod].into(),
                    container: container.into_iter().map(str::to_owned).collect(),
                    ..Match::default()
                },
                expires: None,
                allows: needs.clone(),
            }
        })
    }
}

/// The warning that a copy counts against a `sizeLimit`, which a node cannot see. A log directory
/// gets none: it is small, and every pod has its union.
fn note_size_limit<'a>(subject: Subject<'a>, step: &Step) -> Option<Note<'a>> {
    let Step::Union(union) = step else { return None };
    let mut mounts = subject.mounts().filter(|(mount, _)| clean(&mount.value.path) == union.path);
    let volume =
        mounts.next()?.1.filter(|it| matches!(it.value, Source::EmptyDir { evicts: true }))?;
    (union.strategy == Strategy::Auto && !union.refills).then(|| {
        let message = format!(
            "the image's files in {} are copied, and count against this emptyDir's sizeLimit: \
             leave room for them, or set mountwarden/union: overlay",
            quoted(&union.path)
        );
        subject.note(&volume.place, None, message)
    })
}

pub(crate) fn fits_pod(grant: &Grant, name: &str) -> bool {
    grant.matches.pod.iter().any(|pattern| fits(pattern, name))
}

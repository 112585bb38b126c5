//! Puts the checks and the grants together: what is asked, what is left unmet, and the message.
//!
//! The pod and each container is a subject `s`, with its `container` (empty for the pod) and its
//! `asks`, a list for each check. Most pods ask for nothing, and no grant is then looked at.

use mountwarden_policy::Keyword;

use crate::check::Check;
use crate::grants::{AUDIT, Tables};
use crate::request::{self, UNKNOWN_TIME, reported_image};
use crate::syntax::{first, list, string, strings, with};
use crate::{Action, Variable, checks, supplies};

/// The API server drops a message of over 5 KiB, and cuts warnings short past 4,096 characters.
const MAX_MESSAGE_CHARS: usize = 3000;
const MAX_SUBJECTS_SHOWN: usize = 5;
const MAX_VALUES_SHOWN: usize = 16;

pub struct Program<'a> {
    pub checks: &'a [Check],
    pub tables: &'a Tables,
    pub action: Action,
    /// Whether the default mode is `enforce`.
    pub enforces: bool,
}

impl Program<'_> {
    pub fn variables(&self) -> Vec<Variable> {
        let mut variables = request::variables();
        variables.extend(checks::variables());
        variables.extend(supplies::variables());
        variables.extend(self.tables.variables());
        variables.extend([
            Variable::new(
                "podGrants",
                "variables.namespaceGrants.filter(g,\n  \
                 !has(g.pods) || variables.podNames.all(name, name.matches(g.pods[0])))",
            ),
            Variable::new(
                "grants",
                "variables.podGrants.filter(g,\n  \
                 !has(g.expires) || variables.times.all(time, time < g.expires[0]))",
            ),
            Variable::new(
                "nothing",
                format!("dyn([{}])", vec!["[]"; self.checks.len()].join(", ")),
            ),
            Variable::new("asking", self.asking()),
            Variable::new("unmet", self.unmet()),
            Variable::new("passes", self.passes()),
        ]);
        variables
    }

    fn asking(&self) -> String {
        let subject = |container: &str, asks: fn(&Check) -> &Option<String>| {
            let asks = self.checks.iter().map(|check| match asks(check) {
                Some(asks) => format!("dyn({asks})"),
                None => "dyn([])".into(),
            });
            subject(container, &list(asks))
        };
        format!(
            "((variables.isPodUpdate ? [] : [{}]) + variables.newContainers.map(c, {}))\n\
             .filter(s, s.asks != variables.nothing)",
            subject("{}", |check| &check.pod_asks),
            subject("c", |check| &check.container_asks),
        )
    }

    fn unmet(&self) -> String {
        let unmet = self.checks.iter().enumerate().map(|(place, check)| {
            let superseded = check.superseded.as_ref().map(|test| format!(" && !({test})"));
            format!(
                "size(s.asks[{place}]) == 0 ? [] : s.asks[{place}].filter(x, !grants.exists(g, {}){})",
                check.allowed(),
                superseded.unwrap_or_default()
            )
        });
        let is_audited = format!("grants.exists(g, '{AUDIT}' in g.allows)");
        let is_for_the_other_policy = match self.action {
            Action::Refuse => is_audited,
            Action::Warn if self.enforces => format!("variables.isPod && !{is_audited}"),
            Action::Warn => "false".into(),
        };
        let asks = format!("{is_for_the_other_policy} ? variables.nothing : {}", list(unmet));
        let each = with("grants", &selecting("variables.grants"), &subject("s.container", &asks));
        format!("variables.asking.map(s, {each})\n.filter(s, s.asks != variables.nothing)")
    }

    /// The verdict. Where one side of `||` holds, CEL overlooks an error on the other. So a pod that
    /// is too large to judge is refused only where it is enforced on.
    fn passes(&self) -> String {
        let passes = "variables.isExempt || size(variables.unmet) == 0";
        match self.action {
            Action::Refuse => format!(
                "{passes} ||\n\
                 variables.grants.exists(g, '{AUDIT}' in g.allows && !has(g.containers) && !has(g.images))"
            ),
            Action::Warn => passes.into(),
        }
    }

    /// The message's expression. It is evaluated for every request, whether that passes or not.
    pub fn message(&self) -> String {
        let texts = |text: fn(&Check) -> String| strings(self.checks.iter().map(text));
        let fields = texts(|check| format!("[{}] {}", check.rule.word(), check.field));
        let advice = texts(|check| check.advice.clone());
        let values = format!(
            "{}.map(x, x == '' ? '' : ' ' + strings.quote(x.find('(?s)^.{{0,200}}'))).join(',') +\n  \
             (size(s.asks[i]) > {MAX_VALUES_SHOWN} ? ' and more' : '')",
            first(MAX_VALUES_SHOWN, "s.asks[i]")
        );
        let places = Vec::from_iter(0..self.checks.len());
        let repeats_the_pods = "has(s.container.name) && !has(variables.unmet[0].container.name) && \
                                s.asks[i] == variables.unmet[0].asks[i]";
        let findings = format!(
            "{places:?}.filter(i, size(s.asks[i]) > 0 && !({repeats_the_pods})).map(i,\n  \
             {fields}[i] +\n  {values} + ': ' +\n  {advice}[i]\n).join('; ')"
        );
        let subject = format!(
            "findings == '' ? '' :\n  \
             (has(s.container.name) ? 'container ' + strings.quote(string(s.container.name)) + ': ' : '') +\n  \
             findings + {}",
            self.expired_grants()
        );
        let outcome = if self.action == Action::Refuse { "refused" } else { "would refuse" };
        let message = format!(
            "'mountwarden {outcome} ' + (variables.isPod ? 'pod ' : 'the pods of ' + request.kind.kind + ' ') +\n\
             strings.quote(request.namespace + '/' + object.metadata.name) + ': ' +\n\
             {}.map(s, {}).filter(text, text != '').join('; ') +\n\
             (size(variables.unmet) > {MAX_SUBJECTS_SHOWN} ? '; more containers may follow' : '')",
            first(MAX_SUBJECTS_SHOWN, "variables.unmet"),
            with("findings", &findings, &subject),
        );
        // A tenant's control codes would reach a terminal, or have the warning dropped.
        let printable = format!("({message}).findAll('[ -~]+').join('?')");
        let shortened = format!(
            "size(text) > {MAX_MESSAGE_CHARS} ? text.substring(0, {MAX_MESSAGE_CHARS}) + '...' : text"
        );
        format!("variables.passes ? '' : {}", with("text", &printable, &shortened))
    }

    /// Names the expired grants that would have made a difference to the subject.
    fn expired_grants(&self) -> String {
        let helps =
            self.checks.iter().enumerate().map(|(place, check)| {
                format!(" ||\n  s.asks[{place}].exists(x, {})", check.allowed())
            });
        let expired = "variables.podGrants.filter(g, \
                       has(g.expires) && variables.times.exists(time, time >= g.expires[0]))";
        format!(
            "{}.filter(g, '{AUDIT}' in g.allows{}\n).map(g, ' (grant ' + g.name[0] + \
             ({UNKNOWN_TIME} in variables.times ? {} : ' expired at ' + g.expires[0]) + ')').join()",
            selecting(expired),
            String::from_iter(helps),
            string(" expires, and with no managedFields the API server cannot tell the time"),
        )
    }
}

fn subject(container: &str, asks: &str) -> String {
    format!("{{'container': dyn({container}), 'asks': dyn({asks})}}")
}

/// Those of the pod's grants that match the subject. Like a sandbox, the pod itself has them all.
fn selecting(grants: &str) -> String {
    format!(
        "{grants}.filter(g, !has(s.container.name) ||\n  \
         (!has(g.containers) || s.container.name.matches(g.containers[0])) &&\n  \
         (!has(g.images) || {}.matches(g.images[0])))",
        reported_image("s.container.image")
    )
}

//! What the shim and the hook share: the policy in force, and how a decision is made known.

use std::fmt;

use mountwarden_policy::model::Mode;
use mountwarden_policy::text::printable;
use mountwarden_policy::{Decision, Identity, Policy, Verdict};

use crate::journal::{Event, Subject};
use crate::policy_store::Store;
use crate::settings_file::Loaded;

/// A refusal that is in the journal already.
#[derive(Debug)]
pub struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Refused {
    /// Whatever went wrong, the container does not start.
    pub fn because(error: anyhow::Error, subject: Subject) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let whom = subject.identity.map_or("the container".to_owned(), Identity::to_string);
            let reason = printable(&format!("mountwarden refused {whom}: {error:#}"));
            subject.write(Event::FAILED, &reason, &[], None);
            Self(reason)
        })
    }

    /// For a container that could not be judged, which only a node in observe mode lets through.
    pub fn unless_observing(error: anyhow::Error, id: &str) -> Result<(), Self> {
        let subject = Subject { identity: None, id: Some(id) };
        let mode = || Store::of_node().load(&Identity::Disputed).policy.mode.value;
        if error.is::<Self>() || mode() != Mode::Observe {
            return Err(Self::because(error, subject));
        }
        subject.log(Event::WARNED, error.context("mountwarden would refuse the container"));
        Ok(())
    }
}

pub struct Gate<'a> {
    pub identity: &'a Identity,
    pub id: &'a str,
    /// Set in a hook behind the shim, which has logged all but a refusal.
    pub quiet: bool,
}

impl Gate<'_> {
    pub fn subject(&self) -> Subject<'_> {
        Subject::new(self.identity, self.id)
    }

    /// The policy in force, and whether a wrong file had to be reported.
    pub fn policy(&self, settings: &Loaded) -> (Policy, bool) {
        settings.remember();
        let in_force = Store::of_node().load(self.identity);
        let complaints = [&settings.stale, &in_force.stale].into_iter().flatten();
        let mut reported = false;
        for complaint in complaints.filter(|_| !self.quiet) {
            self.subject().write(Event::CONFIG_WRONG, complaint, &[], None);
            reported = true;
        }
        (in_force.policy, reported)
    }

    /// Logs a decision, and fails if it denies.
    pub fn admit(&self, decision: &Decision) -> Result<(), Refused> {
        for warning in decision.warnings.iter().filter(|_| !self.quiet) {
            self.subject().log_for(warning.rule, Event::WARNED, &warning.message);
        }
        let event = match decision.verdict {
            Verdict::Deny => Event::DENIED,
            Verdict::Audit if !self.quiet => Event::AUDITED,
            _ => return Ok(()),
        };
        let reason = printable(&decision.reason(self.identity));
        let rules: Vec<_> = decision.violations.iter().map(|violation| violation.rule).collect();
        self.subject().write(event, &reason, &rules, Some(&decision.needs()));
        if decision.verdict == Verdict::Deny { Err(Refused(reason)) } else { Ok(()) }
    }
}

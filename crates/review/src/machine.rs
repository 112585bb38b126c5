//! What the commands ask of the machine that they run on.

use std::path::PathBuf;

use anyhow::Result;
use mountwarden_policy::{
    Allowance, Compiled, Engine, Identity, NodeFacts, Policy, Problem, Settings, Violation,
};

/// Who needs what.
pub type Need = (Identity, Allowance);

/// The node, or the desk, on which a command runs. The program supplies it.
pub trait Machine {
    /// Its own policy, for when none is named.
    fn policy(&self) -> Result<Compiled, Vec<Problem>>;

    /// The same, from files that may be open for writing: our own output may be going to one.
    fn policy_as_it_stands(&self) -> Result<Policy>;

    /// Its `node.toml` as it is written now.
    fn settings(&self) -> Result<Settings, Problem>;

    /// Its last valid settings, and what is wrong with newer ones.
    fn settings_in_force(&self) -> (Settings, Option<String>);

    /// Its facts, for a spec that may be from another node or another day.
    fn facts(&self) -> Box<dyn NodeFacts>;

    /// Where mountwarden is installed.
    fn prefix(&self) -> PathBuf;

    /// Those that call mountwarden.
    fn engines(&self) -> Vec<Engine>;

    /// What Kubernetes may call it.
    fn names(&self) -> Vec<String>;

    /// Its containers, judged by `policy`.
    fn containers(&self, policy: &Policy, settings: &Settings) -> Result<Seen>;

    /// What the starts that were audited would have needed.
    fn audited(&self, since: Option<&str>) -> Result<Vec<Need>>;
}

/// A machine's containers, as far as they can be seen.
#[derive(Default)]
pub struct Seen {
    pub containers: Vec<(Identity, Vec<Violation>)>,
    /// What is missing from them, and why.
    pub unseen: Vec<String>,
}

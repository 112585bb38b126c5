//! The node's note that it holds the chart's policy back, and why. It outlives a reboot.

use anyhow::Result;
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_node::paths::LIB_DIR;
use mountwarden_node::stored;
use mountwarden_policy::{Allowance, Identity};
use serde::{Deserialize, Serialize};

const PATH: &str = "/var/lib/mountwarden/held-policy.json";
const FORMAT: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Held {
    format: u32,
    pub reason: String,
    pub obstacles: Vec<Obstacle>,
    pub is_invalid: bool,
}

/// A container that the policy would newly refuse.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub identity: Identity,
    /// What that policy allowed it, which was too little.
    pub allowed: Allowance,
    pub description: String,
}

impl Held {
    pub fn new(reason: String, obstacles: Vec<Obstacle>, is_invalid: bool) -> Self {
        Self { format: FORMAT, reason, obstacles, is_invalid }
    }

    /// Reads the note. One that cannot be read is made anew by the next offer.
    pub fn read() -> Option<Self> {
        stored::read_or_discard(PATH.as_ref()).ok()?.filter(|held: &Self| held.format == FORMAT)
    }

    pub fn save(&self) -> Result<()> {
        files::make_dirs(LIB_DIR, 0o755)?;
        stored::write(PATH.as_ref(), self, Lifetime::Durable)
    }

    pub fn clear() -> Result<()> {
        files::if_present(std::fs::remove_file(PATH))?;
        Ok(())
    }
}

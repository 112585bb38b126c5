//! `mountwarden explain`.

use anyhow::Result;
use mountwarden_console::options::keyword;
use mountwarden_console::output::{self, Outcome};
use mountwarden_policy::{Keyword, Rule};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// The name in a refusal's brackets; without it, every rule
    #[arg(value_parser = keyword::<Rule>())]
    rule: Option<Rule>,
    /// Print a line of JSON for each rule
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        for (index, &rule) in Rule::ALL
            .iter()
            .filter(|&&rule| self.rule.is_none_or(|asked| asked == rule))
            .enumerate()
        {
            let guide = rule.guide();
            if self.json {
                let grant = Some(guide.grant).filter(|grant| !grant.is_empty());
                output::json_line(
                    &json!({"rule": rule, "guards": guide.guards, "instead": guide.instead, "grant": grant}),
                )?;
                continue;
            }
            let grant = if guide.grant.is_empty() { "None allows it." } else { guide.grant };
            output::line(format!("{}{rule}", if index > 0 { "\n" } else { "" }))?;
            for (label, text) in
                [("Guards", guide.guards), ("Instead", guide.instead), ("Grant", grant)]
            {
                output::line(format!("  {label:9}{}", wrapped(text).join("\n           ")))?;
            }
        }
        Ok(Outcome::Fine)
    }
}

fn wrapped(text: &str) -> Vec<String> {
    const WIDTH: usize = 68;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

//! `mountwarden explain`.

use anyhow::Result;
use mountwarden_console::options::keyword;
use mountwarden_console::output::{self, Outcome};
use mountwarden_policy::{Keyword, Rule};
use serde_json::json;
use textwrap::{Options, WordSplitter, fill};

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
        let asked = self.rule.as_ref().map_or(Rule::ALL, std::slice::from_ref);
        for (index, &rule) in asked.iter().enumerate() {
            let guide = rule.definition();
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
                let label = format!("  {label:9}");
                let lines =
                    Options::new(79).initial_indent(&label).subsequent_indent("           ");
                output::line(fill(text, lines.word_splitter(WordSplitter::NoHyphenation)))?;
            }
        }
        Ok(Outcome::Fine)
    }
}

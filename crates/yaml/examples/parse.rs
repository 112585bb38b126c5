//! Parses a file and does nothing with it: the baseline that `scripts/bench` holds `check` against.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let text = std::fs::read_to_string(std::env::args().nth(1).ok_or("usage: parse FILE")?)?;
    let mut objects = 0;
    mountwarden_yaml::Reader::of_objects().read(&text, 1, &mut |_| objects += 1)?;
    println!("{objects} objects");
    Ok(())
}

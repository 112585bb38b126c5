//! Takes measurements in turns, so that a noisy moment hits every side alike, and prints them.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use mountwarden_integration::node::checkout;
use mountwarden_integration::{read, sh};

/// A static program that does nothing.
pub const NOTHING: &str = "/opt/floor/nothing";
/// A static program that only becomes [`NOTHING`].
pub const ONLY_EXEC: &str = "/opt/floor/exec";
/// The least that a shim can be: a static program that only becomes runc.
pub const EXEC_RUNC: &str = "/opt/floor/exec-runc";

pub fn build_floors() {
    let compile =
        format!("cc -static -O2 '{}'", checkout().join("integration/peers/floor.c").display());
    sh(&format!("mkdir /opt/floor; {compile} -o {NOTHING}"));
    for (floor, runtime) in [(ONLY_EXEC, NOTHING), (EXEC_RUNC, &sh("command -v runc"))] {
        sh(&format!("{compile} -o {floor} -DRUNTIME='\"{runtime}\"'"));
    }
}

/// A command line, and the file on its standard input.
pub struct Call {
    pub words: Vec<String>,
    pub input: String,
}

impl Call {
    /// No word may hold a space.
    pub fn new(line: &str) -> Self {
        Self { words: line.split(' ').map(str::to_owned).collect(), input: "/dev/null".into() }
    }

    pub fn reading(self, input: &str) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Whether it succeeds, and how many milliseconds it takes.
    pub fn try_once(&self) -> (bool, f64) {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdin(File::open(&self.input).unwrap());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut succeeds = false;
        let taken = milliseconds(|| succeeds = command.status().unwrap().success());
        (succeeds, taken)
    }

    pub fn once(&self) -> f64 {
        let (succeeds, taken) = self.try_once();
        assert!(succeeds, "{:?} failed", self.words);
        taken
    }

    pub fn peak_mebibytes(&self) -> f64 {
        let mut words = Call::new("/usr/bin/time --format=%M --output=/run/node/peak").words;
        words.extend(self.words.iter().cloned());
        let timed = Self { words, input: self.input.clone() };
        let kibibytes = |_| {
            timed.once();
            read("/run/node/peak").trim().parse::<f64>().unwrap()
        };
        (0..20).map(kibibytes).fold(0.0, f64::max) / 1024.0
    }
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Each side's figures, sorted, after one round to warm up. The order is shuffled for each round.
pub fn in_turns<const N: usize>(
    rounds: usize,
    mut side: impl FnMut(usize) -> f64,
) -> [Vec<f64>; N] {
    let (mut figures, mut random) = ([const { Vec::new() }; N], fastrand::Rng::with_seed(1));
    let mut order: [usize; N] = std::array::from_fn(|index| index);
    for round in 0..=rounds {
        random.shuffle(&mut order);
        for index in order {
            let figure = side(index);
            figures[index].extend((round > 0).then_some(figure));
        }
    }
    figures.iter_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
    figures
}

pub fn medians<const N: usize>(rounds: usize, side: impl FnMut(usize) -> f64) -> [f64; N] {
    in_turns(rounds, side).map(|figures| figures[figures.len() / 2])
}

/// Without the lowest and the highest tenth. For figures in clusters, between which a median jumps.
pub fn trimmed_mean(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    let tenth = figures.len() / 10;
    let middle = &figures[tenth..figures.len() - tenth];
    middle.iter().sum::<f64>() / middle.len() as f64
}

pub fn time_calls<const N: usize>(rounds: usize, calls: [&Call; N]) -> [f64; N] {
    medians(rounds, |side| calls[side].once())
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

impl Target {
    fn judge(self, figure: f64) -> String {
        let (words, bound, is_met) = match self {
            Self::AtMost(bound) => ("at most", bound, figure <= bound),
            Self::AtLeast(bound) => ("at least", bound, figure >= bound),
            Self::None => return String::new(),
        };
        format!("{words} {bound}: {}", if is_met { "met" } else { "MISSED" })
    }
}

fn row([what, figure, baseline, ratio, target]: [&str; 5]) {
    println!("{}", format!("{what:<52}{figure:>16}{baseline:>16}{ratio:>8}  {target}").trim_end());
}

pub fn heading(part: &str) {
    println!();
    row([&part.to_uppercase(), "FIGURE", "BASELINE", "RATIO", "TARGET"]);
}

/// The target is for the ratio.
pub fn beside(what: &str, [figure, baseline]: [f64; 2], unit: &str, target: Target) {
    let ratio = figure / baseline;
    let [figure, baseline] = [figure, baseline].map(|value| format!("{value:.3} {unit}"));
    row([what, &figure, &baseline, &format!("{ratio:.2}"), &target.judge(ratio)]);
}

pub fn alone(what: &str, figure: f64, unit: &str, target: Target) {
    row([what, &format!("{figure:.1} {unit}"), "", "", &target.judge(figure)]);
}

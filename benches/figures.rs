//! Taking figures in turns, and printing them.

use std::time::Duration;

/// Measures every setup once a round, and returns each setup's samples. The order rotates and
/// reverses, so that no setup always runs first or after the same other.
pub fn interleave<S, T, const N: usize>(
    rounds: usize,
    mut setups: [S; N],
    mut measure: impl FnMut(&mut S) -> T,
) -> [Vec<T>; N] {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        for turn in 0..N {
            let at = (round + if (round / N).is_multiple_of(2) { turn } else { N - turn }) % N;
            samples[at].push(measure(&mut setups[at]));
        }
    }
    samples
}

pub fn float(count: usize) -> f64 {
    u32::try_from(count).unwrap().into()
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// Values of one figure, in the order taken.
pub struct Series(Vec<f64>);

impl Series {
    pub fn of<T>(samples: impl IntoIterator<Item = T>, figure: impl FnMut(T) -> f64) -> Self {
        Self(samples.into_iter().map(figure).collect())
    }

    /// In milliseconds, one percentile from each of `rounds` equal stretches of `times`.
    pub fn percentiles(times: &[Duration], rounds: usize, percent: usize) -> Self {
        Self::of(times.chunks(times.len() / rounds), |round| {
            Self::of(round, |time| milliseconds(*time)).percentile(percent)
        })
    }

    /// Ratios within each round, so that a machine whose speed drifts affects both sides.
    pub fn over(&self, peer: &Self) -> Self {
        Self::of(self.0.iter().zip(&peer.0), |(own, peer)| own / peer)
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values[(values.len() * percent / 100).min(values.len() - 1)]
    }

    /// The median and the range.
    pub fn show(&self, digits: usize) -> String {
        let [low, median, high] = [0, 50, 100].map(|percent| self.percentile(percent));
        format!("{median:.digits$} ({low:.digits$}-{high:.digits$})")
    }
}

/// Starts a table in Markdown.
pub fn table(caption: &str, rounds: usize, columns: &[&str]) {
    println!("\n{caption} Rounds: {rounds}, given as median (range).\n");
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(name: &str, cells: &[String]) {
    println!("| {name} | {} |", cells.join(" | "));
}

/// The goal for a figure.
#[derive(Clone, Copy)]
pub enum Reach {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    /// In every round, where the others judge the median.
    NeverOver(f64),
}

/// Says of each named figure whether it meets its reach.
pub fn judge(figures: impl IntoIterator<Item = (impl AsRef<str>, Series, Reach)>) {
    println!();
    for (name, figure, reach) in figures {
        let median = figure.percentile(50);
        let (words, limit, is_met) = match reach {
            Reach::AtLeast(limit) => ("at least", limit, median >= limit),
            Reach::AtMost(limit) => ("at most", limit, median <= limit),
            Reach::Under(limit) => ("under", limit, median < limit),
            Reach::NeverOver(limit) => ("never over", limit, figure.percentile(100) <= limit),
        };
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("- {}: {}. Reach, {words} {limit}: {verdict}.", name.as_ref(), figure.show(2));
    }
}

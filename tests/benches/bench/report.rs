//! Figures beside their targets.

use std::process::ExitCode;

use crate::samples::Samples;

#[derive(Default)]
pub struct Report {
    met: u32,
    missed: u32,
}

impl Report {
    /// A figure that must not exceed `most`, in either direction.
    pub fn at_most(&mut self, what: &str, figure: f64, most: f64, unit: &str) {
        self.check(
            what,
            &format!("{figure:.2}"),
            unit,
            figure.abs() <= most,
            &format!("at most {most}"),
        );
    }

    /// A figure that must not fall below `least`.
    pub fn at_least(&mut self, what: &str, figure: f64, least: f64, unit: &str) {
        self.check(
            what,
            &format!("{figure:.2}"),
            unit,
            figure >= least,
            &format!("at least {least}"),
        );
    }

    /// The median of several rounds, which must not exceed `most`.
    pub fn median_at_most(&mut self, what: &str, figures: &Samples, most: f64, unit: &str) {
        self.check(
            what,
            &figures.to_string(),
            unit,
            figures.median() <= most,
            &format!("at most {most}"),
        );
    }

    /// Likewise, for one that must not fall below `least`.
    pub fn median_at_least(&mut self, what: &str, figures: &Samples, least: f64, unit: &str) {
        self.check(
            what,
            &figures.to_string(),
            unit,
            figures.median() >= least,
            &format!("at least {least}"),
        );
    }

    fn check(&mut self, what: &str, figure: &str, unit: &str, is_met: bool, target: &str) {
        *if is_met { &mut self.met } else { &mut self.missed } += 1;
        let verdict = if is_met { "ok" } else { "MISSED" };
        println!("{what:<52} {figure:>8} {unit:<4} {target:<12} {verdict}");
    }

    /// How far a rate is from its limit.
    pub fn error(&mut self, what: &str, rate: f64, limit: f64, most_percent: f64) {
        self.at_most(what, 100.0 * (rate / limit - 1.0), most_percent, "%");
    }

    pub fn finish(self) -> ExitCode {
        println!("\n{} targets met, {} missed", self.met, self.missed);
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

//! An experiment's figures, with a column for each control.

use comfy_table::{Table, presets};
use tenantry_tests::experiments::{Control, Figure, Outcome};

pub fn of(outcome: &Outcome) -> Table {
    let controls: Vec<_> = outcome.firsts().iter().map(|run| run.control).collect();
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(
        [""].into_iter().chain(controls.iter().map(|one| one.name())).chain(["target", "met in"]),
    );
    for Figure { what, bound, .. } in outcome.runs.last().into_iter().flat_map(|run| &run.figures) {
        let under = |control: Control| -> Vec<&Figure> {
            outcome
                .runs
                .iter()
                .filter(|run| run.control == control)
                .filter_map(|run| run.figure(what))
                .collect()
        };
        let mut cells = vec![what.clone()];
        cells.extend(controls.iter().map(|control| range(&under(*control))));
        if let Some(bound) = bound {
            let runs = under(Control::Policy);
            let met = runs.iter().filter(|figure| figure.is_met()).count();
            let verdict = if met < runs.len() { ", MISSED" } else { "" };
            cells.extend([bound.to_string(), format!("{met} of {}{verdict}", runs.len())]);
        }
        table.add_row(cells);
    }
    table
}

fn range(figures: &[&Figure]) -> String {
    let [least, most] = [f64::min, f64::max].map(|pick| {
        figures.iter().map(|figure| figure.value).reduce(pick).map(show).unwrap_or_default()
    });
    if least == most { least } else { format!("{least} to {most}") }
}

/// To three digits or more.
fn show(value: f64) -> String {
    match value {
        f64::INFINITY => "never".into(),
        _ if value.fract() == 0.0 || value >= 100.0 => format!("{:.0}", value.abs()),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

//! A simulation as SVG: each run's rates against the right ones, and below them the errors.

use plotters::coord::Shift;
use plotters::prelude::*;
use tenantry_policy::simulator::{Round, TOLERANCE};

use super::Report;

const WIDTH: u32 = 900;
const PANEL_HEIGHT: u32 = 280;
/// Lines are cut off here, so that one wild round does not flatten the rest.
const TOP_PERCENT: f64 = 200.0;

pub fn draw(report: &Report) -> anyhow::Result<String> {
    let (mut svg, panels) = (String::new(), report.runs.len() + 1);
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, PANEL_HEIGHT * panels as u32))
            .into_drawing_area();
        page.fill(&WHITE)?;
        let areas = page.split_evenly((panels, 1));
        for (run, area) in report.runs.iter().zip(&areas) {
            let line = |(at, name): (usize, &String)| {
                (
                    name.clone(),
                    run.rounds
                        .iter()
                        .map(|round: &Round| round.rates[at] / round.right_rates[at])
                        .collect(),
                )
            };
            let title =
                format!("{}, {}: each group's rate, in % of the right one", report.kind, run.name);
            panel(area, &title, 1.0, report.groups.iter().enumerate().map(line).collect())?;
        }
        let errors = report.runs.iter().map(|run| {
            (run.name.clone(), run.rounds.iter().map(|round| round.worst_error).collect())
        });
        panel(
            &areas[panels - 1],
            "The error of the worst workflow, in %",
            TOLERANCE,
            errors.collect(),
        )?;
        page.present()?;
    }
    Ok(svg)
}

/// Each line has a name, and a part from 0 up for each round. `mark` is drawn across them.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    mark: f64,
    lines: Vec<(String, Vec<f64>)>,
) -> anyhow::Result<()> {
    let rounds = lines.iter().map(|(_, parts)| parts.len()).max().unwrap_or(1);
    let highest = lines.iter().flat_map(|(_, parts)| parts).copied().fold(mark, f64::max);
    let top = (110.0 * highest).min(TOP_PERCENT);
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(44)
        .build_cartesian_2d(0..rounds, 0.0..top)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("round")
        .y_label_formatter(&|percent| format!("{percent:.0}"))
        .draw()?;
    chart.draw_series(LineSeries::new([0, rounds].map(|round| (round, 100.0 * mark)), BLACK))?;
    for (at, (name, parts)) in lines.into_iter().enumerate() {
        let style = Palette99::pick(at).stroke_width(2);
        let points = parts.into_iter().enumerate().filter(|(_, part)| part.is_finite());
        chart
            .draw_series(LineSeries::new(
                points.map(|(round, part)| (round, top.min(100.0 * part))),
                style,
            ))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE.mix(0.85))
        .draw()?;
    Ok(())
}

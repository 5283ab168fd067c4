//! An experiment as SVG: a column for the first run under each control, and a row for each quantity.

use plotters::coord::Shift;
use plotters::prelude::*;
use tenantry_tests::experiments::{Line, Outcome, Panel};

const WIDTH: u32 = 1080;
const ROW_HEIGHT: u32 = 230;
const HEAD_HEIGHT: u32 = 64;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(outcome: &Outcome) -> anyhow::Result<String> {
    let (mut svg, runs, rows) = (String::new(), outcome.firsts(), outcome.panels.len());
    let names: Vec<_> = runs[0].lines.iter().map(|line| line.name.as_str()).collect();
    {
        let size = (WIDTH, HEAD_HEIGHT + ROW_HEIGHT * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (head, body) = page.split_vertically(HEAD_HEIGHT);
        draw_head(&head, outcome.title, &names)?;
        let areas = body.split_evenly((rows, runs.len()));
        for (row, (panel, areas)) in outcome.panels.iter().zip(areas.chunks(runs.len())).enumerate()
        {
            let lines = runs.iter().flat_map(|run| &run.lines).filter(|line| line.panel == row);
            let scale = Scale::to_fit(panel, lines);
            for (run, area) in runs.iter().zip(areas) {
                let own = run
                    .lines
                    .iter()
                    .zip(COLOURS.iter().cycle())
                    .filter(|(line, _)| line.panel == row);
                let caption = if row == 0 { run.control.name() } else { "" };
                draw_panel(area, caption, panel, &scale, &own.collect::<Vec<_>>())?;
            }
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_head(area: &Area, title: &str, names: &[&str]) -> anyhow::Result<()> {
    area.draw(&Text::new(title, (16, 10), (FONT, 22)))?;
    for (at, (name, colour)) in names.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let left = 16 + 170 * at as i32;
        area.draw(&PathElement::new([(left, 48), (left + 22, 48)], colour.stroke_width(3)))?;
        area.draw(&Text::new(*name, (left + 28, 42), (FONT, 17)))?;
    }
    Ok(())
}

/// One for a whole row, so that its columns compare. A logarithmic one is in powers of ten.
struct Scale {
    is_logarithmic: bool,
    least: f64,
    most: f64,
}

impl Scale {
    fn to_fit<'a>(panel: &Panel, lines: impl Iterator<Item = &'a Line>) -> Self {
        let values = lines.flat_map(|line| line.values.iter().copied()).chain(panel.mark);
        let values = values.filter(|value| value.is_normal());
        let (least, most) =
            values.fold((f64::MAX, 1.0_f64), |(least, most), one| (least.min(one), most.max(one)));
        match panel.is_logarithmic {
            true => Self {
                is_logarithmic: true,
                least: least.log10().floor(),
                most: most.log10().ceil(),
            },
            false => Self { is_logarithmic: false, least: 0.0, most: 1.05 * most },
        }
    }

    fn place(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.log10() } else { value }.clamp(self.least, self.most)
    }

    fn label(&self, place: f64) -> String {
        match self.is_logarithmic {
            true if place.fract() != 0.0 => String::new(),
            true => 10_f64.powi(place as i32).to_string(),
            false => place.to_string(),
        }
    }
}

fn draw_panel(
    area: &Area,
    caption: &str,
    panel: &Panel,
    scale: &Scale,
    lines: &[(&Line, &RGBColor)],
) -> anyhow::Result<()> {
    let seconds = lines.iter().map(|(line, _)| line.values.len()).max().unwrap_or(1);
    let mut chart = ChartBuilder::on(area)
        .caption(caption, (FONT, 19))
        .margin(8)
        .x_label_area_size(32)
        .y_label_area_size(54)
        .build_cartesian_2d(0..seconds, scale.least..scale.most)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.08))
        .label_style((FONT, 14))
        .x_labels(8)
        .y_labels(6)
        .x_desc("seconds")
        .y_desc(panel.title)
        .y_label_formatter(&|place| scale.label(*place))
        .draw()?;
    if let Some(mark) = panel.mark {
        chart
            .draw_series(LineSeries::new([0, seconds].map(|at| (at, scale.place(mark))), BLACK))?;
    }
    for (line, colour) in lines {
        let points = (1..).zip(&line.values).filter(|(_, value)| !value.is_nan());
        chart.draw_series(LineSeries::new(
            points.map(|(at, value)| (at, scale.place(*value))),
            colour.stroke_width(2),
        ))?;
    }
    Ok(())
}

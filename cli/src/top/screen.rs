//! Draws `top`. It uses weight and inversion but no colour, so it suits any theme and `NO_COLOR`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table, TableState};

use super::columns::{COLUMNS, Column, name_headings, names};
use super::state::State;
use crate::limit::show_rate;
use crate::output::printable;

const KEYS: &str = "↑↓ choose  ←→ sort  r reverse  Enter drill down  Esc back  b by host  q quit";
const MAX_NAME_WIDTH: usize = 36;

pub fn draw(frame: &mut Frame, state: &State, source: &str) {
    let line = Constraint::Length(1);
    let [title, body, bottleneck, status, keys] =
        Layout::vertical([line, Constraint::Fill(1), line, line, line]).areas(frame.area());
    let within = state.parent.as_ref().map(|parent| format!(" ▸ {parent}")).unwrap_or_default();
    frame
        .render_widget(Line::from(printable(&format!("Tenantry: {source}{within}"))).bold(), title);
    let mut cursor = TableState::new().with_selected(state.cursor());
    frame.render_stateful_widget(table(state, body.width), body, &mut cursor);
    frame.render_widget(
        Line::from(printable(&state.bottleneck_line().unwrap_or_default())).bold(),
        bottleneck,
    );
    frame.render_widget(Line::from(printable(&status_line(state))), status);
    frame.render_widget(Line::from(KEYS).dim(), keys);
}

fn table(state: &State, width: u16) -> Table<'_> {
    let headings = name_headings(state.by);
    let widest = |heading: &str, cells: &mut dyn Iterator<Item = usize>| {
        cells.fold(heading.len(), usize::max)
    };
    let name_widths = headings.iter().enumerate().map(|(at, heading)| {
        widest(
            heading,
            &mut state.rows.iter().filter_map(|row| Some(names(row).nth(at)?.chars().count())),
        )
        .min(MAX_NAME_WIDTH)
    });
    let mut widths: Vec<_> = name_widths.collect();
    let shown = fitting(
        state.sort,
        usize::from(width).saturating_sub(widths.iter().map(|width| width + 1).sum()),
    );
    widths.extend(shown.clone().map(|at| width_of(&COLUMNS[at])));

    let figure_heading = |at: usize| {
        let arrow = if at != state.sort {
            ""
        } else if state.ascending {
            "▲"
        } else {
            "▼"
        };
        Line::from(format!("{arrow}{}", COLUMNS[at].heading)).right_aligned()
    };
    let header = Row::new(
        headings
            .iter()
            .map(|heading| Line::from(*heading))
            .chain(shown.clone().map(figure_heading)),
    );
    let rows = state.rows.iter().map(|row| {
        let figures = shown.clone().map(|at| Line::from(COLUMNS[at].cell(row)).right_aligned());
        Row::new(names(row).map(|name| Line::from(printable(name))).chain(figures))
    });
    let widths = widths.into_iter().map(|width| Constraint::Length(width as u16));
    Table::new(rows, widths)
        .header(header.bold().underlined())
        .row_highlight_style(Style::new().reversed())
}

fn width_of(column: &Column) -> usize {
    if matches!(column.key, "cpu" | "wait" | "iops" | "stall") { 6 } else { 10 }
}

/// As many columns as fit in `room`, scrolled so that the sorted one is among them.
fn fitting(sort: usize, room: usize) -> std::ops::Range<usize> {
    let fits = |range: std::ops::Range<usize>| {
        COLUMNS[range].iter().map(|column| width_of(column) + 1).sum::<usize>() <= room + 1
    };
    let first = (0..sort).find(|first| fits(*first..sort + 1)).unwrap_or(sort);
    first..(sort + 1..=COLUMNS.len()).rfind(|end| fits(first..*end)).unwrap_or(sort + 1)
}

/// What went wrong, or else the limits over the chosen row.
fn status_line(state: &State) -> String {
    let Some(row) = state.rows.get(state.cursor()) else {
        return state.failure.clone().unwrap_or_else(|| "nothing runs here yet".into());
    };
    let covers = |workflow: &str| {
        row.name.strip_prefix(workflow).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let limits = state.limits.iter().filter(|limit| covers(&limit.workflow)).map(|limit| {
        let remark = if limit.enforced { "" } else { " (not enforced)" };
        format!("{} {}{remark}", limit.point, show_rate(limit, limit.rate))
    });
    limits
        .reduce(|a, b| format!("{a}, {b}"))
        .map(|limits| format!("{} is limited to {limits}", row.name))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_scrolls_to_the_sorted_column() {
        assert_eq!(
            [fitting(0, 200), fitting(0, 24), fitting(9, 24), fitting(4, 0)],
            [0..10, 0..3, 8..10, 4..5]
        );
    }
}

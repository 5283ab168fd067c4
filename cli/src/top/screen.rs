//! Draws `top`. It uses weight and inversion but no colour, so it suits any theme and `NO_COLOR`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table, TableState};

use super::columns::{COLUMNS, Column, name_headings, names};
use super::state::State;
use crate::output::printable;
use crate::period::{show_gap, show_length, show_local};

const KEYS: &str = "↑↓ choose  ←→ sort  r reverse  Enter drill down  Esc back  b by host  q quit";
const TIME_KEYS: &str = "back and forward:  , . a second  [ ] a minute  { } an hour  n now";
const MAX_NAME_WIDTH: usize = 36;

pub fn draw(frame: &mut Frame, state: &State, source: &str) {
    let line = Constraint::Length(1);
    let (notice, keys) = (notice(state), [KEYS, TIME_KEYS]);
    let keys = &keys[..1 + usize::from(state.has_past)];
    let [notice_height, keys_height] =
        [notice.iter().len(), keys.len()].map(|lines| Constraint::Length(lines as u16));
    let [title, notice_area, body, bottleneck, status, keys_area] =
        Layout::vertical([line, notice_height, Constraint::Fill(1), line, line, keys_height])
            .areas(frame.area());
    frame.render_widget(Line::from(printable(&title_line(state, source))).bold(), title);
    frame.render_widget(Line::from(printable(&notice.unwrap_or_default())), notice_area);
    let mut cursor = TableState::new().with_selected(state.cursor());
    frame.render_stateful_widget(table(state, body.width), body, &mut cursor);
    frame.render_widget(
        Line::from(printable(&state.bottleneck_line().unwrap_or_default())).bold(),
        bottleneck,
    );
    frame.render_widget(Line::from(printable(&status_line(state))), status);
    frame.render_widget(Text::from_iter(keys.iter().copied()).dim(), keys_area);
}

/// A past time comes first, so that a narrow terminal does not cut it off.
fn title_line(state: &State, source: &str) -> String {
    let when = state.position.at().map(|at| format!(" at {}", show_local(&at))).unwrap_or_default();
    let host = state.host.as_ref().map(|host| format!(", host {host}")).unwrap_or_default();
    let within = state.parent.as_ref().map(|parent| format!(" ▸ {parent}")).unwrap_or_default();
    format!("Tenantry{when}: {source}{host}{within}")
}

/// What the rows lack, or that they are not those of one second.
fn notice(state: &State) -> Option<String> {
    let period = state.period.as_ref()?;
    let more = period.missing_count.saturating_sub(1);
    let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
    let average = (period.prorated_seconds > 1.0)
        .then(|| format!("averages over {}", show_length(period.prorated_seconds)));
    let notes = average.into_iter().chain(period.missing.first().map(|gap| show_gap(gap) + &more));
    notes.reduce(|a, b| format!("{a}; {b}"))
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
        let is_measured = state.period.as_ref().is_none_or(|period| period.measured);
        let nothing = match state.position.is_live() {
            true => "nothing runs here yet",
            false if is_measured => "nothing ran here at this time",
            false => "nothing was recorded at this time",
        };
        return state.failure.clone().unwrap_or_else(|| nothing.into());
    };
    let covers = |workflow: &str| {
        row.name.strip_prefix(workflow).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let verb = if state.position.is_live() { "is" } else { "was" };
    let limits = state.limits.iter().filter(|limit| covers(&limit.workflow));
    limits
        .map(|limit| limit.text.clone())
        .reduce(|a, b| format!("{a}, {b}"))
        .map(|limits| format!("{} {verb} limited to {limits}", row.name))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_scrolls_to_the_sorted_column() {
        assert_eq!(
            [fitting(0, 200), fitting(0, 24), fitting(9, 24), fitting(4, 0)],
            [0..14, 0..3, 8..10, 4..5]
        );
    }
}

//! What `top` shows, and how keys change it.

use jiff::Timestamp;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tenantry_api::v1::{ActivityReply, ActivityRequest, ActivityRow, Bottleneck, Period};
use tenantry_model::{Label, Workflow};

use super::columns::{COLUMNS, names};
use super::position::{Position, step_of};
use super::source::Limit;
use crate::flags::By;
use crate::recent::show_culprits;

const PAGE: usize = 20;

/// What a key calls for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reaction {
    /// Draw the rows that are there.
    Draw,
    /// Ask for new rows first.
    Fetch,
    Quit,
}

#[derive(Default)]
pub struct State {
    /// The workflow whose children are shown.
    pub parent: Option<Workflow>,
    pub by: Option<By>,
    pub host: Option<Label>,
    pub position: Position,
    /// Whether the keys that step through time work.
    pub has_past: bool,
    /// What the rows cover.
    pub period: Option<Period>,
    /// An index into [`COLUMNS`].
    pub sort: usize,
    pub ascending: bool,
    pub rows: Vec<ActivityRow>,
    pub limits: Vec<Limit>,
    bottleneck: Option<Bottleneck>,
    pub failure: Option<String>,
    /// The names of the chosen row, which keeps the cursor as the order changes. Until one is
    /// chosen, the cursor stays on top.
    chosen: Vec<String>,
}

impl State {
    pub fn new(parent: Option<Workflow>, by: Option<By>, sort: usize) -> Self {
        Self { parent, by, sort, ..Self::default() }
    }

    pub fn request(&self) -> ActivityRequest {
        ActivityRequest {
            workflow: self.parent.as_ref().map(ToString::to_string),
            by: self.by.map(|by| by.to_string()),
            at: self.position.at(),
            host: self.host.as_ref().map(ToString::to_string),
        }
    }

    pub fn show(&mut self, activity: ActivityReply, limits: Vec<Limit>) {
        (self.rows, self.bottleneck) = (activity.workflows, activity.bottleneck);
        (self.limits, self.failure) = (limits, None);
        self.period = activity.period;
        if let Some(end) = self.shown() {
            self.position.on_reply(end);
        }
        self.sort_by(self.sort);
    }

    /// Old figures would pass for present ones, so they go.
    pub fn fail(&mut self, why: String) {
        (self.rows, self.bottleneck, self.failure) = (Vec::new(), None, Some(why));
        self.period = None;
    }

    /// Whether asking again may give another answer.
    pub fn may_change(&self) -> bool {
        self.position.is_live() || self.period.as_ref().is_none_or(|it| !it.missing.is_empty())
    }

    /// The end of the second that the rows are from.
    fn shown(&self) -> Option<Timestamp> {
        self.period.as_ref()?.to.parse().ok()
    }

    pub fn bottleneck_line(&self) -> Option<String> {
        let Bottleneck { resource, host, slowdown, workflows } = self.bottleneck.as_ref()?;
        Some(format!(
            "Bottleneck: {resource} on {host}, slowdown {slowdown:.1}, loaded by {}",
            show_culprits(workflows)
        ))
    }

    pub fn cursor(&self) -> usize {
        self.rows.iter().position(|row| names(row).eq(&self.chosen)).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent) -> Reaction {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => Reaction::Quit,
            KeyCode::Char('q') => Reaction::Quit,
            KeyCode::Up | KeyCode::Char('k') => self.choose(self.cursor().saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.choose(self.cursor() + 1),
            KeyCode::PageUp => self.choose(self.cursor().saturating_sub(PAGE)),
            KeyCode::PageDown => self.choose(self.cursor() + PAGE),
            KeyCode::Left | KeyCode::Char('<') => self.sort_by(self.sort + COLUMNS.len() - 1),
            KeyCode::Right | KeyCode::Char('>') => self.sort_by(self.sort + 1),
            KeyCode::Char('r') => {
                self.ascending ^= true;
                self.sort_by(self.sort)
            }
            KeyCode::Char('b') => {
                self.by =
                    self.by.map_or(Some(By::Host), |by| (by == By::Host).then_some(By::Resource));
                Reaction::Fetch
            }
            KeyCode::Enter => self.drill_down(),
            KeyCode::Esc | KeyCode::Backspace => self.back_up(),
            KeyCode::Char('n') => {
                self.position = Position::Live;
                Reaction::Fetch
            }
            KeyCode::Char(key) if self.has_past => step_of(key).map_or(Reaction::Draw, |step| {
                self.position.step(step, self.shown());
                Reaction::Fetch
            }),
            _ => Reaction::Draw,
        }
    }

    fn choose(&mut self, index: usize) -> Reaction {
        self.chosen = self
            .rows
            .get(index)
            .or(self.rows.last())
            .into_iter()
            .flat_map(names)
            .cloned()
            .collect();
        Reaction::Draw
    }

    fn sort_by(&mut self, column: usize) -> Reaction {
        self.sort = column % COLUMNS.len();
        let sign = if self.ascending { 1.0 } else { -1.0 };
        let rank = |row: &ActivityRow| {
            (COLUMNS[self.sort].value)(row).map_or(f64::INFINITY, |value| sign * value)
        };
        self.rows.sort_by(|a, b| rank(a).total_cmp(&rank(b)).then_with(|| names(a).cmp(names(b))));
        Reaction::Draw
    }

    /// Into a workflow's children, and from its own row on into its resources.
    fn drill_down(&mut self) -> Reaction {
        let workflow = self.rows.get(self.cursor()).and_then(|row| row.name.parse().ok());
        if workflow.is_some() && workflow == self.parent {
            self.by = Some(By::Resource);
        }
        self.parent = workflow.or(self.parent.take());
        Reaction::Fetch
    }

    fn back_up(&mut self) -> Reaction {
        if self.by.take().is_none()
            && let Some(left) = self.parent.take()
        {
            self.parent = left.lineage().rev().nth(1).and_then(|name| name.parse().ok());
            self.chosen = vec![left.to_string()];
        }
        Reaction::Fetch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn showing(rows: &[(&str, Option<f64>, f64)]) -> State {
        let row = |(name, cpu, wait): &(&str, _, _)| ActivityRow {
            name: name.to_string(),
            cpu_cores: *cpu,
            cpu_wait_cores: Some(*wait),
            ..ActivityRow::default()
        };
        let mut state = State::default();
        let workflows = rows.iter().map(row).collect();
        state.show(ActivityReply { workflows, ..ActivityReply::default() }, Vec::new());
        state
    }

    fn order(state: &State) -> Vec<&str> {
        state.rows.iter().map(|row| &*row.name).collect()
    }

    #[test]
    fn the_cursor_stays_on_its_row_through_a_sort_and_unknowns_come_last() {
        let mut state = showing(&[("c", None, 2.0), ("b", Some(1.0), 0.0), ("a", Some(2.0), 1.0)]);
        state.press(KeyCode::Down.into());
        assert_eq!((order(&state), state.cursor()), (vec!["a", "b", "c"], 1));
        state.press(KeyCode::Char('r').into());
        assert_eq!((order(&state), state.cursor()), (vec!["b", "a", "c"], 0));
        state.press(KeyCode::Left.into());
        assert_eq!(COLUMNS[state.sort].key, "refault");
    }

    #[test]
    fn enter_leads_to_children_and_then_resources_and_escape_leads_back() {
        let mut state = showing(&[("etl/a", Some(1.0), 0.0)]);
        let mut after = |key: KeyCode| {
            state.press(key.into());
            let ActivityRequest { workflow, by, .. } = state.request();
            format!("{} {}", workflow.unwrap_or_default(), by.unwrap_or_default())
        };
        let keys = [KeyCode::Enter, KeyCode::Enter, KeyCode::Esc, KeyCode::Esc, KeyCode::Esc];
        assert_eq!(keys.map(&mut after), ["etl/a ", "etl/a resource", "etl/a ", "etl ", " "]);
    }
}

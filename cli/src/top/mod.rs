//! `tenantry top`

pub mod columns;
mod screen;
mod source;
mod state;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use tenantry_model::Workflow;
use tokio::time::sleep;

use self::columns::COLUMNS;
use self::source::Source;
use self::state::{Reaction, State};
use crate::cluster::Cluster;
use crate::flags::By;
use crate::output;

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const READ_KEYS_EVERY: Duration = Duration::from_millis(40);

#[derive(Args)]
pub struct Top {
    /// Start with this workflow's children
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// Give each host, or each resource of each host, a row of its own
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// The column to sort by
    #[arg(long, value_name = "COLUMN", default_value = "cpu", ignore_case = true, value_parser = COLUMNS.map(|column| column.key))]
    sort: String,
    /// Use no controller, and watch only this cgroup and those below it
    #[arg(long, value_name = "CGROUP")]
    scope: Option<PathBuf>,
    /// Print one table and exit, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print one second's rates as JSON and exit
    #[arg(long)]
    json: bool,
}

impl Top {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let mut source = Source::open(cluster, self.scope.as_deref()).await?;
        let sort = COLUMNS
            .iter()
            .position(|column| column.key.eq_ignore_ascii_case(&self.sort))
            .unwrap_or(0);
        let mut state = State::new(self.workflow, self.by, sort);
        if self.json || self.once || !std::io::stdout().is_terminal() {
            if source.needs_time() {
                sleep(REFRESH_EVERY).await;
            }
            source.advance();
            let (activity, limits) = source.fetch(state.request()).await?;
            if self.json {
                return output::print_json(&activity);
            }
            state.show(activity.workflows, limits);
            return output::print(columns::table(&state.rows, self.by));
        }

        let end = tenantry_service::termination()?;
        let mut terminal = ratatui::try_init()?;
        let outcome = tokio::select! {
            outcome = interact(&mut terminal, &mut source, &mut state) => outcome,
            () = end => Ok(()),
        };
        terminal.show_cursor().and(ratatui::try_restore()).ok();
        outcome
    }
}

async fn interact(
    terminal: &mut DefaultTerminal,
    source: &mut Source<'_>,
    state: &mut State,
) -> anyhow::Result<()> {
    let (mut refreshed_at, mut reaction) = (Instant::now(), Reaction::Fetch);
    loop {
        if refreshed_at.elapsed() >= REFRESH_EVERY {
            (refreshed_at, reaction) = (Instant::now(), reaction.max(Reaction::Fetch));
            source.advance();
        }
        if reaction == Reaction::Fetch {
            match source.fetch(state.request()).await {
                Ok((activity, limits)) => state.show(activity.workflows, limits),
                Err(error) => state.fail(format!("{error:#}")),
            }
        }
        match reaction {
            Reaction::Quit => return Ok(()),
            Reaction::Nothing => sleep(READ_KEYS_EVERY).await,
            Reaction::Draw | Reaction::Fetch => {
                drop(terminal.draw(|frame| screen::draw(frame, state, &source.title()))?)
            }
        }
        reaction = match event::poll(Duration::ZERO)?.then(event::read).transpose()? {
            Some(Event::Key(key)) => state.press(key),
            Some(_) => Reaction::Draw,
            None => Reaction::Nothing,
        };
    }
}

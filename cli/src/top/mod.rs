//! `tenantry top`

mod columns;
mod screen;
mod source;
mod state;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use tenantry_model::Workflow;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use self::columns::COLUMNS;
use self::source::Source;
use self::state::{Reaction, State};
use crate::cluster::Cluster;
use crate::flags::By;
use crate::output;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Top {
    /// Start with this workflow's children
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// Break the rows down by host, or by host and resource
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// The column to sort by
    #[arg(long, value_name = "COLUMN", default_value = "cpu", ignore_case = true, value_parser = COLUMNS.map(|column| column.key))]
    sort: String,
    /// Run without a controller, and measure only this cgroup and its descendants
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
        if let Source::Controller(controller, _) = &mut source {
            crate::spelling::warn(controller, &self.workflow).await;
        }
        let sort = COLUMNS
            .iter()
            .position(|column| column.key.eq_ignore_ascii_case(&self.sort))
            .unwrap_or(0);
        let mut state = State::new(self.workflow, self.by, sort);
        if self.json || self.once || !io::stdout().is_terminal() {
            if source.needs_time() {
                sleep(REFRESH_INTERVAL).await;
            }
            source.advance();
            let (activity, limits) = source.fetch(state.request()).await?;
            if self.json {
                return output::print_json(&activity);
            }
            state.show(activity, limits);
            let bottleneck =
                state.bottleneck_line().map(|line| format!("\n\n{}", output::printable(&line)));
            return output::print(
                columns::table(&state.rows, self.by) + &bottleneck.unwrap_or_default(),
            );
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
    let mut events = terminal_events();
    let mut refresh = interval_at(Instant::now() + REFRESH_INTERVAL, REFRESH_INTERVAL);
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reaction = Reaction::Fetch;
    while reaction != Reaction::Quit {
        if reaction == Reaction::Fetch {
            match source.fetch(state.request()).await {
                Ok((activity, limits)) => state.show(activity, limits),
                Err(error) => state.fail(format!("{error:#}")),
            }
        }
        terminal.draw(|frame| screen::draw(frame, state, &source.title()))?;
        reaction = tokio::select! {
            _ = refresh.tick() => {
                source.advance();
                Reaction::Fetch
            }
            Some(event) = events.recv() => match event? {
                Event::Key(key) => state.press(key),
                _ => Reaction::Draw,
            },
        };
    }
    Ok(())
}

/// These are read on a thread that nobody waits for: once the terminal has hung up, crossterm
/// spins and never returns.
fn terminal_events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::channel(1);
    std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    events
}

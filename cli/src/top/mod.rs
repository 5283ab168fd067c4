//! `tenantry top`

mod columns;
mod position;
mod screen;
mod source;
mod state;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jiff::ZonedDateTime;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use tenantry_api::time;
use tenantry_model::{Label, Workflow};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use self::columns::COLUMNS;
use self::position::Position;
use self::source::Source;
use self::state::{Reaction, State};
use crate::cluster::Cluster;
use crate::flags::By;
use crate::output::{self, Failure};
use crate::period;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_QUEUED_EVENTS: usize = 256;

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
    /// Show the second that ends at this time: RFC 3339, a local time such as 03:12, or an age such as "10m ago"
    #[arg(long, value_name = "TIME", conflicts_with = "scope")]
    at: Option<String>,
    /// Only this host
    #[arg(long, conflicts_with = "scope")]
    host: Option<Label>,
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
        let at =
            self.at.map(|text| time::one_for_request(&text, &ZonedDateTime::now())).transpose();
        let at = at.map_err(|why| Failure::from(why.in_field("at")))?;
        let mut source = match at.is_some() || self.host.is_some() {
            true => Source::Controller(cluster.controller().await?, cluster),
            false => Source::open(cluster, self.scope.as_deref()).await?,
        };
        if let Source::Controller(controller, _) = &mut source
            && at.is_none()
        {
            crate::spelling::warn(controller, &self.workflow).await;
        }
        let sort = COLUMNS
            .iter()
            .position(|column| column.key.eq_ignore_ascii_case(&self.sort))
            .unwrap_or(0);
        let mut state = State::new(self.workflow, self.by, sort);
        state.host = self.host;
        state.position = at.map_or(Position::Live, Position::Requested);
        state.has_past = source.has_past();
        if self.json || self.once || !io::stdout().is_terminal() {
            if source.needs_warm_up() {
                sleep(REFRESH_INTERVAL).await;
            }
            source.advance();
            let activity = source.activity(state.request()).await?;
            if self.json {
                return output::print_json(&activity);
            }
            match &activity.period {
                Some(period) if state.position.is_live() => period::report_missing(period),
                period => period::report(period.as_ref()),
            }
            state.show(activity, Vec::new());
            let bottleneck =
                state.bottleneck_line().map(|line| format!("\n\n{}", output::printable(&line)));
            return output::print(
                columns::table(&state.rows, self.by) + &bottleneck.unwrap_or_default(),
            );
        }

        // A bad time is an error of the command, and no line on its screen.
        if !state.position.is_live() {
            let (activity, limits) = source.fetch(state.request()).await?;
            state.show(activity, limits);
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
        // While a key is held down, only the last of its steps is fetched.
        while reaction == Reaction::Fetch
            && let Ok(event) = events.try_recv()
        {
            if let Event::Key(key) = event?
                && state.press(key) == Reaction::Quit
            {
                return Ok(());
            }
        }
        if reaction == Reaction::Fetch {
            fetch(source, state).await;
        }
        terminal.draw(|frame| screen::draw(frame, state, &source.title()))?;
        reaction = tokio::select! {
            _ = refresh.tick() => {
                source.advance();
                if state.may_change() { Reaction::Fetch } else { Reaction::Draw }
            }
            Some(event) = events.recv() => match event? {
                Event::Key(key) => state.press(key),
                _ => Reaction::Draw,
            },
        };
    }
    Ok(())
}

async fn fetch(source: &mut Source<'_>, state: &mut State) {
    let mut outcome = source.fetch(state.request()).await;
    // Only the controller knows when a step has gone beyond the present.
    if outcome.as_ref().is_err_and(|error| error.is::<Failure>()) && !state.position.is_live() {
        state.position = Position::Live;
        outcome = source.fetch(state.request()).await;
    }
    match outcome {
        Ok((activity, limits)) => state.show(activity, limits),
        Err(error) => state.fail(format!("{error:#}")),
    }
}

/// These are read on a thread that nobody waits for: once the terminal has hung up, crossterm
/// spins and never returns.
fn terminal_events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
    std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    events
}

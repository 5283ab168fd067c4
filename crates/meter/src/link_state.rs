//! What requests share with the thread that stays in touch with the agent.

use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use tenantry_meter_link::CounterMap;
use tenantry_meter_link::messages::Child;

pub static COMMANDS: OnceLock<SyncSender<Command>> = OnceLock::new();
pub static COUNTER_MAP: ArcSwapOption<CounterMap> = ArcSwapOption::const_empty();

pub enum Command {
    ReportChild(Child),
    /// Report now, and then drop this.
    Flush(SyncSender<()>),
}

pub fn has_started() -> bool {
    COMMANDS.get().is_some()
}

pub fn counter_map() -> Option<Arc<CounterMap>> {
    COUNTER_MAP.load_full()
}

pub fn report_child(pid: u32, workflow: &str) {
    let command = Command::ReportChild(Child { pid, workflow: workflow.into() });
    if COMMANDS.get().is_some_and(|commands| commands.try_send(command).is_err()) {
        tracing::warn!("process {pid} stays outside {workflow}: the agent is not keeping up");
    }
}

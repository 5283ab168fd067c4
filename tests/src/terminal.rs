//! A real terminal, for the commands that draw on one.

use std::process::Command;

use tempfile::TempDir;

use crate::{Run, binary, eventually, scratch, words};

/// A tmux server of its own.
pub struct Terminal(TempDir);

impl Terminal {
    /// Runs `tenantry` in it, with arguments that a shell reads.
    pub fn open(command: &str) -> Self {
        let terminal = Self(scratch());
        let script = format!("'{}' {command}; echo ended with $?; sleep 600", binary());
        terminal.tmux("new-session -d -x 140 -y 20").arg(script).ok();
        terminal
    }

    /// A command for its server.
    pub fn tmux(&self, arguments: &str) -> Command {
        let mut command = words("tmux", "-u -f /dev/null -S");
        command.arg(self.0.path().join("socket")).args(arguments.split_whitespace());
        command
    }

    /// Presses keys, which have the names that tmux gives them.
    pub fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}")).ok();
    }

    /// Waits until the screen has these texts, in this order.
    #[track_caller]
    pub fn await_texts(&self, texts: &[&str]) {
        eventually(&format!("the screen shows {texts:?}"), || {
            let screen = self.tmux("capture-pane -p").ok();
            let after = |rest: &str, text: &&str| Some(rest.split_once(text)?.1.to_owned());
            texts.iter().try_fold(screen, |rest, text| after(&rest, text)).is_some()
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.tmux("capture-pane -p").outcome().stdout);
        }
        self.tmux("kill-server").outcome();
    }
}

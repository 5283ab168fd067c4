//! `tenantry manual`: man pages and shell completions, made from the definitions of the commands.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Command};
use clap_complete::Shell;

/// Where each shell looks, below a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/tenantry"),
    (Shell::Fish, "fish/vendor_completions.d/tenantry.fish"),
    (Shell::Zsh, "zsh/site-functions/_tenantry"),
];

#[derive(Args)]
pub struct Manual {
    /// The folder to write below, such as /usr/local/share
    share: PathBuf,
}

impl Manual {
    pub fn run(self, tenantry: &Command) -> anyhow::Result<()> {
        self.write(public(tenantry))
            .with_context(|| format!("cannot write below {}", self.share.display()))
    }

    fn write(&self, mut tenantry: Command) -> std::io::Result<()> {
        let pages = self.share.join("man/man1");
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(tenantry.clone(), pages)?;
        for (shell, place) in COMPLETIONS {
            let (file, mut script) = (self.share.join(place), Vec::new());
            clap_complete::generate(shell, &mut tenantry, "tenantry", &mut script);
            file.parent().map(fs::create_dir_all).transpose()?;
            fs::write(file, script)?;
        }
        Ok(())
    }
}

/// Without the commands that only Tenantry itself runs, which completions would offer.
fn public(tenantry: &Command) -> Command {
    Command::new("tenantry")
        .version(env!("CARGO_PKG_VERSION"))
        .about(tenantry.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(tenantry.get_arguments())
        .subcommands(tenantry.get_subcommands().filter(|command| !command.is_hide_set()))
}

//! The commands in the manual.
//!
//! The `sh` blocks of `getting-started.md` and of each guide run in order, in a folder of their own.
//! A block that is one `sudo tenantry up` starts that page's daemons, in a test's cgroup and on free
//! ports. Each line of a `text` block must be in the output of the `sh` block before it. A comment on
//! the line above a block changes that:
//!
//! | comment | above | effect |
//! |---|---|---|
//! | `<!-- test: skip, REASON -->` | `sh` | It is not run, and its `tenantry` commands are only parsed. |
//! | `<!-- test: repeat -->` | `sh` | It is run until it succeeds and prints what is shown. |
//! | `<!-- test: only "A" "B" -->` | `text` | Only these parts are compared, since the rest varies. |

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tenantry_tests::*;

/// Only what has `sudo` before it runs as root, so a missing `sudo` fails. The binary is opened
/// first, since the checkout may be closed to other users.
const PRELUDE: &str = r#"set -eo pipefail
USER=nobody
tenantry() {
    setpriv --reuid nobody --regid nogroup --clear-groups /proc/self/fd/9 "$@" 9<"$TENANTRY_BIN"
}
sudo() {
    if [ "$1" = tenantry ]; then shift; "$TENANTRY_BIN" "$@"; else "$@"; fi
}
"#;

/// The port of the Redis that a guide starts.
const REDIS_PORT: &str = "6390";
const REPEAT_FOR: Duration = Duration::from_secs(40);

struct Block {
    /// Its file and line.
    place: String,
    language: String,
    /// What its `test:` comment says.
    directive: String,
    text: String,
}

fn blocks_of(page: &Path) -> Vec<Block> {
    let text = read(page);
    let (mut lines, mut blocks, mut previous) = (text.lines().zip(1..), Vec::new(), "");
    while let Some((line, number)) = lines.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            let indent = line.len() - line.trim_start().len();
            let body = lines.by_ref().map(|(line, _)| line.get(indent..).unwrap_or_default());
            let directive = previous.trim().strip_prefix("<!-- test: ").unwrap_or_default();
            blocks.push(Block {
                place: format!("{}:{number}", page.display()),
                language: language.into(),
                directive: directive.trim_end_matches(" -->").into(),
                text: body
                    .take_while(|line| *line != "```")
                    .flat_map(|line| [line, "\n"])
                    .collect(),
            });
        }
        previous = line;
    }
    blocks
}

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new("../docs").join(folder)).expect("a folder of the manual");
    let mut pages: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    pages
}

/// Columns are as wide as their widest cell, so runs of spaces count as one.
fn collapse_spaces(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What a `text` block says that the output contains.
fn expected(shown: &Block) -> Vec<String> {
    let Some(parts) = shown.directive.strip_prefix("only ") else {
        return shown.text.lines().map(collapse_spaces).collect();
    };
    let parts = shlex::split(parts).expect("quoted parts");
    for part in &parts {
        assert!(
            collapse_spaces(&shown.text).contains(part),
            "{}: {part:?} is not shown",
            shown.place
        );
    }
    parts
}

/// Where one page's commands run. The fields are dropped in this order.
struct Terminal {
    /// As it stops, it moves the commands that `run` has started back to `shells`.
    up: Option<Up>,
    /// Holds the shells, and whatever they leave in the background.
    shells: Scope,
    watched: Scope,
    folder: TempDir,
    /// Addresses and ports in the manual, and the real ones.
    addresses: Vec<(&'static str, String)>,
}

impl Terminal {
    fn open() -> Self {
        let folder = scratch();
        chown(folder.path(), Some(NOBODY), None).expect("root's right to give a folder away");
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let addresses = vec![(REDIS_PORT, free.expect("a free port").port().to_string())];
        Self { shells: Scope::make(), up: None, watched: Scope::make(), folder, addresses }
    }

    fn start_daemons(&mut self, flags: &str) {
        let config = self.folder.path().join("test-agent.toml");
        write(&config, "host = 'a1'");
        let (flags, scope) = (flags.trim().replace("--scope /", ""), &self.watched.path);
        let flags = format!("{flags} --scope {scope} --config {}", config.display());
        // The store and the scheduler are metered only inside the agent's scope.
        let up = Up::launch(&self.watched.child("daemons").enter(), scratch(), &flags);
        for (usual, name) in [
            ("http://127.0.0.1:7420", "controller"),
            ("http://127.0.0.1:9870", "webhdfs"),
            ("http://127.0.0.1:8088", "yarn"),
        ] {
            self.addresses.extend(up.endpoints()[name].as_str().map(|url| (usual, url.into())));
        }
        self.up = Some(up);
    }

    /// Returns whether it succeeded, and all that it printed.
    fn run(&self, script: &str) -> (bool, String) {
        let script = (self.addresses.iter())
            .fold(script.to_owned(), |script, (usual, real)| script.replace(usual, real));
        // A pipe would stay open for as long as a command in the background runs.
        let log = tempfile::NamedTempFile::new_in(&self.folder).expect("a log");
        let output = || File::options().append(true).open(&log).expect("the log");
        let status = (self.shells.sh(r#"exec timeout 120 bash -c "$1""#))
            .arg(format!("{PRELUDE}{script}"))
            .current_dir(&self.folder)
            .env("TENANTRY_DIR", self.up.as_ref().map_or(self.folder.path(), Up::dir))
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .status();
        (status.expect("a shell").success(), read(&log))
    }

    fn check(&self, block: &Block, expected: &[String]) {
        let began = Instant::now();
        loop {
            let (succeeded, output) = self.run(&block.text);
            let missing = expected.iter().find(|part| !collapse_spaces(&output).contains(*part));
            if succeeded && missing.is_none() {
                return println!("{}, {:.1?}:\n{output}", block.place, began.elapsed());
            }
            let fault =
                missing.filter(|_| succeeded).map(|part| format!("does not print {part:?}"));
            assert!(
                block.directive == "repeat" && began.elapsed() < REPEAT_FOR,
                "{} {}:\n{}\n{output}",
                block.place,
                fault.as_deref().unwrap_or("fails"),
                block.text
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

/// Returns the number of blocks that it has run.
fn run_page(page: &Path) -> usize {
    let (blocks, mut terminal, mut count) = (blocks_of(page), Terminal::open(), 0);
    for (at, block) in blocks.iter().enumerate() {
        if block.language != "sh" || block.directive.starts_with("skip, ") {
            continue;
        }
        assert!(["", "repeat"].contains(&&*block.directive), "{}: bad comment", block.place);
        let shown = blocks.get(at + 1).filter(|next| next.language == "text");
        match block.text.strip_prefix("sudo tenantry up") {
            Some(flags) if block.text.lines().count() == 1 => terminal.start_daemons(flags),
            _ => {
                // It would watch the whole host, or take the usual ports.
                assert!(!block.text.contains("tenantry up"), "{}: split it", block.place);
                terminal.check(block, &shown.map(expected).unwrap_or_default());
            }
        }
        count += 1;
    }
    count
}

#[test]
fn the_guides_commands_succeed_and_print_what_is_shown() {
    let pages = [vec!["../docs/getting-started.md".into()], pages_in("guides")].concat();
    // Much of a page's time goes on waiting for its daemons, so three run at once.
    let count: usize = std::thread::scope(|threads| {
        let start = |pages: &[PathBuf]| {
            let pages = pages.to_vec();
            threads.spawn(move || pages.iter().map(|page| run_page(page)).sum::<usize>())
        };
        let running: Vec<_> = pages.chunks(pages.len().div_ceil(3)).map(start).collect();
        running.into_iter().map(|thread| thread.join().expect("every page passes")).sum()
    });
    assert!(count > 40, "only {count} blocks were found");
}

/// The arguments of each `tenantry` command in a script, without any command that it would run.
fn commands_in(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let script = script.replace("\\\n", " ").replace("$USER", "nobody");
    for line in script.lines().filter(|line| line.contains("tenantry ")) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("cannot split {line}"));
        for part in words.split(|word| ["|", "&", "&&", ">", "--"].contains(&word.as_str())) {
            let words: Vec<_> = part.iter().map(String::as_str).collect();
            if let ["tenantry", arguments @ ..]
            | ["sudo", "tenantry", arguments @ ..]
            | ["sudo", "-u", _, "tenantry", arguments @ ..] = &words[..]
            {
                commands.push(arguments.iter().map(ToString::to_string).collect());
            }
        }
    }
    commands
}

/// With `--help` at the end, the CLI checks each subcommand, flag and value before it, and does nothing.
#[test]
fn the_cli_parses_every_command_in_the_manual() {
    let pages = ["", "guides", "reference", "internals"].map(pages_in).concat();
    let (empty, mut count) = (scratch(), 0);
    for block in pages.iter().chain([&"../README.md".into()]).flat_map(|page| blocks_of(page)) {
        let script = if block.language == "sh" { block.text.as_str() } else { "" };
        for arguments in commands_in(script) {
            let mut command = words(&binary(), "");
            let parsed = command.args(&arguments).arg("--help").env("TENANTRY_DIR", empty.path());
            let Outcome { code, stdout, stderr } = parsed.outcome();
            let is_help = code == Some(0) && stdout.contains("Usage: ");
            assert!(is_help, "{}: {arguments:?}: {stderr}", block.place);
            count += 1;
        }
    }
    assert!(count > 100, "only {count} commands were found");
}

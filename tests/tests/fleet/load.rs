//! Clients that keep changing things, and remember what has been acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use serde_json::Value;
use tenantry_tests::*;

/// One client. A step that fails may or may not have had its effect.
trait Client: Send {
    fn step(&mut self, shell: &AdminShell, number: usize);
    /// Asserts that nothing acknowledged is lost, and says how much that is.
    fn check(&self, shell: &AdminShell) -> String;
}

pub struct Clients {
    is_running: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Box<dyn Client>>>,
}

impl Clients {
    pub fn start(shell: &AdminShell) -> Self {
        let is_running = Arc::new(AtomicBool::new(true));
        let clients: [(Box<dyn Client>, u64); 4] = [
            (Box::new(Limits::default()), 500),
            (Box::new(Policies::default()), 1000),
            (Box::new(Files::default()), 200),
            (Box::new(Submissions::default()), 3000),
        ];
        let run = |(mut client, pause): (Box<dyn Client>, u64)| {
            let (shell, is_running) = (shell.clone(), is_running.clone());
            spawn(move || {
                for number in (1..).take_while(|_| is_running.load(Ordering::Relaxed)) {
                    client.step(&shell, number);
                    sleep(Duration::from_millis(pause));
                }
                client
            })
        };
        Self { threads: clients.map(run).into(), is_running }
    }

    pub fn stop_and_check(mut self, shell: &AdminShell) {
        self.is_running.store(false, Ordering::Relaxed);
        for thread in std::mem::take(&mut self.threads) {
            println!("{}", thread.join().unwrap().check(shell));
        }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.is_running.store(false, Ordering::Relaxed);
    }
}

fn column(reply: &Value, list: &str, field: &str) -> BTreeSet<String> {
    reply[list].as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().into()).collect()
}

#[derive(Default)]
struct Limits {
    set: BTreeSet<String>,
    cleared: BTreeSet<String>,
}

impl Client for Limits {
    fn step(&mut self, shell: &AdminShell, number: usize) {
        let name = format!("w{number}");
        let set = format!("tenantry limit set {name} --cpu 0.5 --host h{}", number % 3 + 1);
        if !shell.sh(set).succeeds() {
            return;
        }
        if number.is_multiple_of(3) {
            self.cleared.extend(
                shell.sh(format!("tenantry limit clear {name}")).succeeds().then_some(name),
            );
        } else {
            self.set.insert(name);
        }
    }

    fn check(&self, shell: &AdminShell) -> String {
        let listed = column(&shell.sh("tenantry limit list --json").json(), "limits", "workflow");
        assert_eq!(Vec::from_iter(self.set.difference(&listed)), [""; 0], "lost limits");
        assert_eq!(
            Vec::from_iter(self.cleared.intersection(&listed)),
            [""; 0],
            "limits that came back"
        );
        assert!(!self.set.is_empty());
        format!("{} limits set, {} cleared", self.set.len(), self.cleared.len())
    }
}

#[derive(Default)]
struct Policies {
    latest: usize,
    count: usize,
}

impl Policies {
    /// Each policy replaces the last, so a loss has to be seen before the next hides it.
    fn is_kept(&self, shell: &AdminShell) -> bool {
        let Ok(shown) = serde_json::from_str::<Value>(
            &shell.sh("tenantry policy show --json").outcome().stdout,
        ) else {
            return false;
        };
        let found = shown["policy"]["text"].as_str().map_or(0.0, |text| number_after(text, "#"));
        assert!(
            found as usize >= self.latest,
            "the policy {} is lost, and {found} runs",
            self.latest
        );
        true
    }
}

impl Client for Policies {
    fn step(&mut self, shell: &AdminShell, number: usize) {
        // So large that the controllers make checkpoints and trim their log all the time.
        let apply = format!(
            "printf '# {number} %0100000d\\nkind = \"external\"' 0 > policy.toml; tenantry policy apply policy.toml"
        );
        if self.is_kept(shell) && shell.sh(apply).succeeds() {
            (self.latest, self.count) = (number, self.count + 1);
        }
    }

    fn check(&self, shell: &AdminShell) -> String {
        assert!(self.count > 0 && self.is_kept(shell));
        format!("{} policies applied", self.count)
    }
}

#[derive(Default)]
struct Files {
    /// Whose rename has been acknowledged, and whose only their writing.
    moved: Vec<usize>,
    written: Vec<usize>,
}

fn contents(number: usize) -> String {
    format!("seq {number} {}", number + number * 7919 % 20_000)
}

impl Client for Files {
    fn step(&mut self, shell: &AdminShell, number: usize) {
        let put = format!("{} | tenantry fs put - /draft-{number}", contents(number));
        if shell.sh(put).succeeds() {
            let moved =
                shell.sh(format!("tenantry fs mv /draft-{number} /file-{number}")).outcome();
            assert!(
                !moved.stderr.contains("exist"),
                "a rename was carried out twice, or its file is lost: {moved:?}"
            );
            if moved.code == Some(0) { &mut self.moved } else { &mut self.written }.push(number);
        }
        if number.is_multiple_of(20) {
            shell.sh("tenantry fs checkpoint").outcome();
        }
    }

    fn check(&self, shell: &AdminShell) -> String {
        for some in self.moved.chunks(100) {
            let paths: String = some.iter().map(|number| format!(" /file-{number}")).collect();
            let expected: String = some.iter().map(|number| contents(*number) + "\n").collect();
            assert!(
                shell.sh(format!("tenantry fs cat {paths}")).ok() == sh(expected).ok(),
                "{paths} differ"
            );
        }
        for number in &self.written {
            let found = shell
                .sh(format!("tenantry fs cat /file-{number} || tenantry fs cat /draft-{number}"))
                .ok();
            assert!(found == sh(contents(*number)).ok(), "the file {number} differs");
        }
        assert!(!self.moved.is_empty());
        format!(
            "{} files written, {} renamed",
            self.moved.len() + self.written.len(),
            self.moved.len()
        )
    }
}

#[derive(Default)]
struct Submissions(Vec<String>);

impl Client for Submissions {
    fn step(&mut self, shell: &AdminShell, _: usize) {
        let outcome = shell.sh("tenantry job run -w load --detach -- sleep 2").outcome();
        self.0.extend((outcome.code == Some(0)).then(|| outcome.stdout.trim().into()));
    }

    fn check(&self, shell: &AdminShell) -> String {
        for job in &self.0 {
            let mut status = Value::Null;
            within(120.0, &format!("{job} has ended"), || {
                status = shell.sh(format!("tenantry job status {job} --json")).json();
                !status["ended_ms"].is_null()
            });
            assert_eq!(status["state"], "finished", "{status:#}");
        }
        assert!(!self.0.is_empty());
        format!("{} jobs finished", self.0.len())
    }
}

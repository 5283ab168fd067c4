//! A page in headless Chromium, driven through its DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Run, eventually, read, scratch, sh, words, write};

/// Chromium reads commands from descriptor 3 and answers on 4. It can look up no host, so a page
/// that asks for one is found out without reaching it.
const LAUNCH: &str = "exec chromium-headless-shell --remote-debugging-pipe --user-data-dir=\"$0\" \
    --disable-gpu --disable-background-networking --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \"$@\" 3<&2 4>&2 2> \"$0/log\"";
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// A browser with one page.
pub struct Browser {
    /// Each request that the page has tried to make, as `METHOD URL`.
    pub requests: Vec<String>,
    /// Its uncaught exceptions, and what the browser has refused it or failed to load.
    pub errors: Vec<String>,
    pipe: BufReader<UnixStream>,
    session: Option<Value>,
    _process: Process,
    profile: TempDir,
}

impl Browser {
    /// Opens `url` on a screen of 1920 by 1080.
    pub fn open(url: &str) -> Self {
        let (profile, (ours, its)) = (scratch(), UnixStream::pair().expect("a pair of sockets"));
        ours.set_read_timeout(Some(ANSWER_WITHIN)).expect("a timeout");
        let process = sh(LAUNCH)
            .arg(profile.path())
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .envs([("HOME", profile.path()), ("TMPDIR", profile.path())])
            .stderr(OwnedFd::from(its))
            .start();
        let (requests, errors, session) = Default::default();
        let pipe = BufReader::new(ours);
        let mut browser = Self { requests, errors, pipe, session, _process: process, profile };

        let mut page = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        page["flatten"] = true.into();
        browser.session = Some(browser.call("Target.attachToTarget", page)["sessionId"].take());
        for events in ["Network", "Log", "Runtime"] {
            browser.call(&format!("{events}.enable"), json!({}));
        }
        browser.resize(1920, 1080);
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    /// Gives the window another size.
    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// The value of some JavaScript, or of its promise.
    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let call = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", call);
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// What can be read in the first element that `selector` finds, with single spaces.
    pub fn text(&mut self, selector: &str) -> String {
        let script = format!(
            "[document.querySelector({})].find(it => it?.checkVisibility())?.innerText",
            json!(selector)
        );
        let text = self.evaluate(&script);
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until that has all the `phrases`.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, phrases: &[&str]) {
        eventually(&format!("{selector} has {phrases:?}"), || {
            std::thread::sleep(Duration::from_millis(50));
            let text = self.text(selector);
            phrases.iter().all(|phrase| text.contains(phrase))
        });
    }

    /// Saves a picture in the folder that `TENANTRY_TEST_PICTURES` names, if any.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("TENANTRY_TEST_PICTURES") else { return };
        let picture = self.call("Page.captureScreenshot", json!({}));
        let encoded = self.profile.path().join("picture");
        write(&encoded, picture["data"].as_str().expect("a picture"));
        let file = std::fs::File::create(Path::new(&folder).join(format!("{name}.png")));
        words("base64", "--decode").arg(encoded).stdout(file.expect("a folder for pictures")).ok();
    }

    /// Takes note of the events that come before the answer.
    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut call = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        // If Chromium is gone, reading says so, and why.
        self.pipe.get_mut().write_all(format!("{call}\0").as_bytes()).ok();
        loop {
            let mut message = self.receive();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{call}: {message}");
                return message["result"].take();
            }
            let about = &message["params"];
            match message["method"].as_str().unwrap_or_default() {
                "Network.requestWillBeSent" => {
                    let parts = ["method", "url"].map(|part| about["request"][part].as_str());
                    self.requests.push(parts.map(Option::unwrap_or_default).join(" "));
                }
                "Runtime.exceptionThrown" => self.errors.push(about.to_string()),
                "Log.entryAdded" if about["entry"]["level"] == "error" => {
                    self.errors.push(about.to_string());
                }
                _ => {}
            }
        }
    }

    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        let outcome = self.pipe.read_until(0, &mut bytes);
        let log = self.profile.path().join("log");
        assert_eq!(bytes.pop(), Some(0), "Chromium does not answer ({outcome:?}): {}", read(log));
        serde_json::from_slice(&bytes).expect("JSON")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the page's errors: {:#?}", self.errors);
        }
    }
}

//! A page in headless Chromium, driven through its DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Run, await_some, eventually, read, scratch, sh, write};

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
    /// What was last read while waiting, for the report of a failure.
    last_text: String,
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
        let (requests, errors, session, last_text) = Default::default();
        let pipe = BufReader::new(ours);
        let mut browser =
            Self { requests, errors, pipe, session, last_text, _process: process, profile };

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

    /// Makes it a phone: 390 pixels wide, with a touch screen.
    pub fn emulate_phone(&mut self) {
        self.call("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
        self.resize(390, 844);
    }

    /// Loads `url` afresh, as in a new tab, even if only its fragment differs.
    pub fn load(&mut self, url: &str) {
        for url in ["about:blank", url] {
            self.call("Page.navigate", json!({"url": url}));
        }
    }

    /// Runs a script before those of each page that is loaded from now on.
    pub fn preload(&mut self, script: &str) {
        self.call("Page.enable", json!({}));
        self.call("Page.addScriptToEvaluateOnNewDocument", json!({"source": script}));
    }

    /// The part of its URL after `#`.
    pub fn fragment(&mut self) -> String {
        self.evaluate("location.hash.slice(1)").as_str().expect("a fragment").into()
    }

    /// Clicks the first element that `selector` finds, once there is one.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let [x, y] = self.point_in(selector, 0.5);
        self.mouse("mousePressed", x, y);
        self.mouse("mouseReleased", x, y);
    }

    /// Drags the mouse across an element, between two parts of its width.
    #[track_caller]
    pub fn drag(&mut self, selector: &str, parts: [f64; 2]) {
        let [[from, y], [to, _]] = parts.map(|part| self.point_in(selector, part));
        self.mouse("mousePressed", from, y);
        self.mouse("mouseMoved", to, y);
        self.mouse("mouseReleased", to, y);
    }

    /// As [`Self::drag`], with a finger.
    #[track_caller]
    pub fn swipe(&mut self, selector: &str, parts: [f64; 2]) {
        let [[from, y], [to, _]] = parts.map(|part| self.point_in(selector, part));
        for (kind, points) in [
            ("touchStart", json!([{"x": from, "y": y}])),
            ("touchMove", json!([{"x": f64::midpoint(from, to), "y": y}])),
            ("touchMove", json!([{"x": to, "y": y}])),
            ("touchEnd", json!([])),
        ] {
            self.call("Input.dispatchTouchEvent", json!({"type": kind, "touchPoints": points}));
        }
    }

    /// Presses a key, such as `Tab` or `Shift+ArrowLeft`.
    pub fn press(&mut self, key: &str) {
        const SHIFT: u8 = 8;
        let (modifiers, key) = key.strip_prefix("Shift+").map_or((0, key), |key| (SHIFT, key));
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "modifiers": modifiers,
                "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until the focus is on an element that `selector` finds.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str) {
        let script = format!("document.activeElement.matches({})", json!(selector));
        eventually(&format!("Tab reaches {selector}"), || {
            (0..20).any(|_| {
                self.press("Tab");
                self.evaluate(&script) == true
            })
        });
    }

    /// Replaces the text in a field.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.evaluate("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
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
            std::thread::sleep(Duration::from_millis(30));
            self.last_text = self.text(selector);
            phrases.iter().all(|phrase| self.last_text.contains(phrase))
        });
    }

    /// Saves a picture in the folder that `TENANTRY_TEST_PICTURES` names, if any.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("TENANTRY_TEST_PICTURES") else { return };
        let picture = self.call("Page.captureScreenshot", json!({}));
        let png = BASE64_STANDARD.decode(picture["data"].as_str().expect("a picture"));
        write(Path::new(&folder).join(format!("{name}.png")), png.expect("base64"));
    }

    /// Scrolls to an element, and gives the point at a `part` of its width, halfway down.
    #[track_caller]
    fn point_in(&mut self, selector: &str, part: f64) -> [f64; 2] {
        let script = format!(
            "[document.querySelector({})].filter(Boolean).flatMap(it => {{
                it.scrollIntoView({{ block: 'center' }});
                const {{ left, top, width, height }} = it.getClientRects()[0];
                return [left + {part} * width, top + height / 2];
            }})",
            json!(selector)
        );
        await_some(&format!("there is a {selector}"), || {
            serde_json::from_value(self.evaluate(&script)).ok()
        })
    }

    fn mouse(&mut self, kind: &str, x: f64, y: f64) {
        let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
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
            println!("the last text that was read: {}", self.last_text);
        }
    }
}

//! A real Prometheus, on any port of loopback.

use std::fs::File;
use std::path::Path;

use serde_json::Value;
use tenantry_tests::*;

pub struct Prometheus {
    _process: Process,
    address: String,
}

impl Prometheus {
    /// Starts it with the `prometheus.yml` in `folder`, and waits until it is ready.
    pub fn start(folder: &Path) -> Self {
        let log = folder.join("prometheus.log");
        let flags = "--config.file=prometheus.yml --storage.tsdb.path=data";
        let _process = words("prometheus", &format!("{flags} --web.listen-address=127.0.0.1:0"))
            .current_dir(folder)
            .env("no_proxy", "*")
            .stderr(File::create(&log).expect("a log"))
            .start();
        let address = await_some("Prometheus is ready", || {
            let log = Some(read(&log)).filter(|log| log.contains("Server is ready"))?;
            Some(log.split_once("\"Listening on\" address=")?.1.lines().next()?.to_owned())
        });
        Self { _process, address }
    }

    /// The `data` of a reply of its API.
    pub fn get(&self, route: &str, parameter: &str) -> Value {
        let call =
            format!("-sS --noproxy * --fail-with-body -G http://{}/api/v1/{route}", self.address);
        words("curl", &call).args(["--data-urlencode", parameter]).json()["data"].take()
    }

    /// Whether a query has any result.
    pub fn finds(&self, query: &str) -> bool {
        !rows_in(&self.get("query", &format!("query={query}")), "result").is_empty()
    }
}

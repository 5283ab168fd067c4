//! TeraSort on three node managers.

use tenantry_tests::*;

use crate::report::Report;

pub fn terasort(report: &mut Report) {
    for (size, rows) in [("200 MB", 2_000_000), ("2 GB", 20_000_000)] {
        let jobs = Jobs::start("--nodes 3");
        let statuses = jobs.terasort(rows, 2, "-numReduceTasks 3");
        for status in &statuses {
            let seconds = (figure(status, "ended_ms") - figure(status, "submitted_ms")) / 1e3;
            let (name, cost) = (status["name"].as_str().unwrap_or_default(), &status["cost"]);
            println!(
                "{name} of {size}: {seconds:.1} s, and {:.1} s of CPU",
                figure(cost, "cpu_seconds")
            );
            report.at_most(
                "  the largest container's peak memory",
                figure(cost, "peak_memory_bytes") / MIB,
                256.0,
                "MiB",
            );
        }
        let [local, all] = ["Data-local", "Launched"]
            .map(|what| counter(&statuses[1], "Job Counters", &format!("{what} map tasks")));
        report.at_least(
            &format!("data-local maps, of {all}"),
            100.0 * local as f64 / all as f64,
            90.0,
            "%",
        );
    }
}

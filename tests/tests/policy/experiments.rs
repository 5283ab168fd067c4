//! Short runs of the paper's experiments, with margins for a noisy machine and an unoptimised build.

use tenantry_tests::experiments::{self, Extent};

/// Runs it, and returns a way to look its figures up.
fn figures_of(name: &str) -> impl Fn(&str) -> f64 + use<> {
    let outcome = experiments::run(name, Extent::Short);
    let run = outcome.runs.into_iter().last().expect("a run");
    run.figures.iter().for_each(|figure| println!("{}: {}", figure.what, figure.value));
    move |what| run.figure(what).expect("a figure").value
}

#[test]
fn slow_figure_5_evens_out_the_heavy_workflows_and_spares_the_light_ones() {
    let figure = figures_of("fig5");
    assert!(figure("Jain index") > 0.8);
    assert!(figure("small-reads: throughput kept") > 90.0);
    assert_eq!(figure("small-reads: seconds throttled"), 0.0);
    assert!(figure("disk busy") > 60.0);
}

#[test]
fn slow_figure_7_frees_heartbeats_from_a_flood_of_renames() {
    let figure = figures_of("fig7-heartbeats");
    assert!(figure("renamer: seconds throttled") > 5.0 && figure("renamer: rate") > 100.0);
    assert!(figure("seconds met after that") > 50.0);
    assert_eq!(figure("seconds with the wrong one throttled"), 0.0);
}

#[test]
fn slow_figure_7_frees_reads_from_re_replication() {
    let figure = figures_of("fig7-replication");
    assert!(figure("system/replication: seconds throttled") > 5.0);
    assert!(figure("system/replication: rate") > 2e6);
    assert!(figure("seconds met after that") > 50.0);
}

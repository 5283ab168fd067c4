//! The page on a phone, and with the keyboard alone.

use tenantry_tests::*;

use super::checks::*;

const TWINS: [&str; 2] = ["docker:checkout-worker", "docker:checkout-cron"];

#[test]
fn names_are_whole_colours_stay_and_neither_a_mouse_nor_a_wide_screen_is_needed() {
    let cluster = Cluster::start();
    let long = "a".repeat(120);
    let _work = [TWINS[0], TWINS[1], &long]
        .map(|name| cluster.scope.child(name).sh("exec tenantry-workload spin 600 0.05").start());
    let mut page = Browser::open(&format!("{}/#20s", cluster.url));
    page.await_text("#usage .legend", &TWINS);
    page.await_text("#cpu-chart .headline", &["mean 0.", "cores · peak 0."]);
    let colours = TWINS.map(|name| colour_of(&mut page, "#usage", name));
    assert_ne!(colours[0], colours[1]);
    assert_fits(&mut page, "names");

    // The keyboard reads a chart, zooms, sorts, and opens a workflow.
    page.tab_to("#cpu-chart .area");
    page.press("End");
    page.await_text("#cpu-chart .tooltip", &[" to "]);
    page.press("Home");
    page.await_text("#cpu-chart .tooltip", &["not measured"]);
    for key in ["End", "Shift+ArrowLeft", "Shift+ArrowLeft", "Enter"] {
        page.press(key);
    }
    let [from, to] = past_period(&mut page);
    assert!((4.0..=6.0).contains(&(to - from)), "three steps of 2 s took {} s", to - from);
    page.await_text("#status", &["past period"]);
    let zoomed = page.fragment();
    page.press("-");
    eventually("it zooms out", || page.fragment() != zoomed);
    await_loaded(&mut page);
    page.tab_to("#workflows [name=workflow]");
    page.press("Enter");
    page.await_text("#workflows tbody tr", &[&long]);
    page.press("Enter");
    page.await_text("#workflows tbody tr", &[TWINS[0]]);
    page.tab_to("#workflows tbody a");
    page.press("Enter");
    page.await_text("h1:focus", &[TWINS[0]]);

    // Another page, with other workflows on it, gives the same colour.
    page.emulate_phone();
    page.load(&format!("{}/#20s&workflow={}", cluster.url, TWINS[1]));
    assert_eq!(colour_of(&mut page, "#workflows", TWINS[1]), colours[1]);
    await_loaded(&mut page);
    page.swipe("#wait-chart .area", [0.4, 0.9]);
    let [from, to] = past_period(&mut page);
    assert!((7.0..=11.0).contains(&(to - from)), "half of 20 s took {} s", to - from);
    assert_well_behaved(&page, &cluster.url);
}

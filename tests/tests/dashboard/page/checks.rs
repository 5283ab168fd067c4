//! What several tests ask of the page.

use tenantry_tests::*;

/// Asserts that the page has only read, and only from the controller, and that nothing went wrong.
#[track_caller]
pub fn assert_well_behaved(page: &Browser, controller: &str) {
    let own = format!("GET {controller}/");
    assert!(page.requests.contains(&format!("{own}v1/summary")), "{:?}", page.requests);
    assert!(page.requests.iter().all(|one| one.starts_with(&own)), "{:?}", page.requests);
    assert!(page.errors.is_empty(), "{:?}", page.errors);
}

/// Asserts that on a phone, a laptop and a wall the page scrolls only down, and that no text is cut
/// off or outside its panel. Takes a picture of each.
#[track_caller]
pub fn assert_fits(page: &mut Browser, picture: &str) {
    const OVERFLOWING: &str =
        "[...document.querySelectorAll('html, header, section, td, li, code')]
        .filter(it => it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1)
        .map(it => it.id || it.outerHTML.slice(0, 200)).join()";
    for (screen, width, height) in
        [("phone", 390, 844), ("laptop", 1366, 768), ("wall", 1920, 1080)]
    {
        page.resize(width, height);
        page.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))");
        page.screenshot(&format!("{picture}-{screen}"));
        assert_eq!(page.evaluate(OVERFLOWING), "", "on a {screen}");
    }
}

/// The colour before `name` in the first element that `selector` finds.
#[track_caller]
pub fn colour_of(page: &mut Browser, selector: &str, name: &str) -> String {
    let script = format!(
        "[...document.querySelectorAll('{selector} .swatch')]
            .find(it => it.parentElement.textContent == '{name}')?.style.backgroundColor"
    );
    await_some(&format!("{selector} has {name}"), || {
        page.evaluate(&script).as_str().map(str::to_owned)
    })
}

/// How many pixels of a chart have this colour.
pub fn painted(page: &mut Browser, chart: &str, colour: &str) -> f64 {
    let script = format!(
        "{{ const sample = new OffscreenCanvas(1, 1).getContext('2d');
            sample.fillStyle = '{colour}';
            sample.fillRect(0, 0, 1, 1);
            const wanted = sample.getImageData(0, 0, 1, 1).data;
            const canvas = document.querySelector('{chart} canvas');
            const data = canvas?.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data ?? [];
            let count = 0;
            for (let at = 0; at < data.length; at += 4)
                count += wanted.every((part, index) => Math.abs(part - data[at + index]) < 4);
            count }}"
    );
    page.evaluate(&script).as_f64().expect("a count")
}

/// Waits until no panel is loading, so that nothing moves under the pointer.
#[track_caller]
pub fn await_loaded(page: &mut Browser) {
    const IS_LOADED: &str = "new Promise(go => setTimeout(() => go(
        !!document.querySelector('canvas') && !document.querySelector('[aria-busy=true]')
            && !document.body.innerText.includes('Loading')), 50))";
    eventually("every panel has its reply", || page.evaluate(IS_LOADED) == true);
}

/// The period in the URL, in seconds since 1970, once it is a past one.
#[track_caller]
pub fn past_period(page: &mut Browser) -> [f64; 2] {
    eventually("the URL has a past period", || page.fragment().contains("&to="));
    let script = "['from', 'to'].map(it =>
        Date.parse(new URLSearchParams(location.hash.slice(1)).get(it)) / 1000)";
    serde_json::from_value(page.evaluate(script)).expect("two times")
}

/// How many requests the page has made for a route.
pub fn requests_for(page: &mut Browser, route: &str) -> usize {
    // Events are only read along with an answer.
    page.evaluate("0");
    page.requests.iter().filter(|one| one.contains(&format!("/v1/{route}"))).count()
}

/// Waits for the page to refresh so many times.
#[track_caller]
pub fn await_refreshes(page: &mut Browser, times: usize) {
    let before = requests_for(page, "summary");
    eventually("the page refreshes", || requests_for(page, "summary") >= before + times);
}

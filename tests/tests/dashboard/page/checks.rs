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

/// Asserts that a wall shows all of the page, that a laptop scrolls only down, and that on neither
/// a panel overflows. Takes a picture of each.
pub fn assert_fits(page: &mut Browser, picture: &str) {
    const OVERFLOWING: &str = "[...document.querySelectorAll('html, header, section')]
        .filter(it => it.scrollWidth > it.clientWidth
            || (it.scrollHeight > it.clientHeight && (it.id || innerWidth >= 1920)))
        .map(it => it.id || it.tagName).join()";
    for (screen, width, height) in [("laptop", 1366, 768), ("wall", 1920, 1080)] {
        page.resize(width, height);
        page.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))");
        page.screenshot(&format!("{picture}-{screen}"));
        assert_eq!(page.evaluate(OVERFLOWING), "", "on a {screen}");
    }
}

/// How many pixels of the CPU's chart have the colour that the legend gives to `name`.
pub fn painted(page: &mut Browser, name: &str) -> f64 {
    let script = format!(
        "{{ const key = document.querySelector('#legend [title=\"{name}\"]');
            const colour = key && getComputedStyle(key, '::before').backgroundColor.match(/\\d+/g);
            const canvas = document.querySelector('canvas');
            const {{ data }} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let at = 0; colour && at < data.length; at += 4)
                count += colour.every((part, index) => Math.abs(part - data[at + index]) < 4);
            count }}"
    );
    page.evaluate(&script).as_f64().expect("a count")
}

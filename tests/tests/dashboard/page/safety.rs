//! Users' text stays text, and the page can reach nobody but the controller.

use std::io::ErrorKind;
use std::net::TcpListener;

use tenantry_tests::*;

use super::checks::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>&amp;";
/// What the agent makes of that as the name of a cgroup.
const SANITIZED: &str = "_img_src=x_onerror=alert_1___b__amp_";

#[test]
fn markup_in_names_and_reasons_is_shown_as_text() {
    let scope = Scope::make();
    let jobs = Jobs::start(&format!("--nodes 1 --scope {}", scope.path));
    let _work = scope.child(MARKUP).sh("exec tenantry-workload spin 600 0.5").start();
    jobs.tenantry(&format!("limit set {SANITIZED} --cpu 0.25 --reason")).arg(MARKUP).ok();
    jobs.job(format!("run -w etl --name '{MARKUP}' --detach -- true"));
    let mut page = Browser::open(&format!("{}/#2m", jobs.url("controller")));
    page.await_text("#limits", &[SANITIZED, MARKUP]);
    page.await_text("#jobs", &[MARKUP]);

    // No workflow can have such a name, but the page must not rely on that.
    page.evaluate(&format!(
        "{{ const real = fetch;
            window.fetch = async (...request) => {{
                const response = await real(...request);
                const text = (await response.text()).replaceAll('{SANITIZED}', '{MARKUP}');
                return new Response(text, response);
            }} }}"
    ));
    for place in ["#usage .legend", "#workflows", "#limits .workflow"] {
        page.await_text(place, &[MARKUP]);
    }
    let elements = "document.querySelectorAll('main img, b').length";
    assert_eq!(page.evaluate(elements), 0);
    assert_fits(&mut page, "markup");

    // Nor on the URL, which anybody can send.
    page.evaluate(&format!("location.hash = '2m&host=' + encodeURIComponent('{MARKUP}')"));
    page.await_text("h1", &[MARKUP]);
    assert_eq!(page.evaluate(elements), 0);
    page.errors.retain(|one| !one.contains("status of 40"));
    assert_well_behaved(&page, &jobs.url("controller"));
}

#[test]
fn the_browser_is_told_to_refuse_other_origins_inline_styles_and_markup() {
    let cluster = Cluster::without_agents();
    let outsider = TcpListener::bind("127.0.0.1:0").unwrap();
    outsider.set_nonblocking(true).unwrap();
    let mut page = Browser::open(&cluster.url);
    page.await_text("#facts", &["No agent"]);
    page.evaluate(&format!(
        "{{ const url = 'http://{}/';
            const add = (tag, parts) =>
                document.head.append(Object.assign(document.createElement(tag), parts));
            window.refused = new Set();
            addEventListener('securitypolicyviolation', it => refused.add(it.effectiveDirective));
            fetch(url).catch(() => {{}});
            add('img', {{ src: url }});
            add('style', {{ textContent: 'body {{ display: none }}' }});
            try {{ document.body.innerHTML = '<b>' }} catch {{}} }}",
        outsider.local_addr().unwrap()
    ));
    within(5.0, "all four are refused", || {
        page.evaluate("[...refused].sort().join(' ')")
            == "connect-src img-src require-trusted-types-for style-src-elem"
    });
    assert_eq!(outsider.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!page.errors.is_empty(), "the other tests would not have noticed");
}

//! The dashboard's files, which are part of the binary.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no frames, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The route and the text of each of these files in `controller/dashboard`.
macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/dashboard/", $name), include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

pub(super) fn router() -> Router {
    let assets = files![
        "icon.svg",
        "style.css",
        "colours.js",
        "dom.js",
        "format.js",
        "main.js",
        "parts.js",
        "poll.js",
        "rates.js",
        "chart-options.js",
        "panels/decisions.js",
        "panels/header.js",
        "panels/jobs.js",
        "panels/limits.js",
        "panels/slos.js",
        "panels/slowdown.js",
        "panels/store.js",
        "panels/usage.js",
        "panels/waits.js",
        "panels/workflows.js",
        "vendor/chart.js/dist/chart.umd.min.js",
    ];
    let page = ("/", include_str!("../../dashboard/index.html"));
    assets.into_iter().chain([page]).fold(Router::new(), |router, (route, text)| {
        let headers = [
            (CONTENT_TYPE, content_type(route)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(route, get((headers, text)))
    })
}

fn content_type(route: &str) -> &'static str {
    match route.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

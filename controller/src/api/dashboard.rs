//! The dashboard's files, which are part of the binary. Those in `dist` are built by npm and committed.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no frames, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The route, the media type and the text of each.
const FILES: [(&str, &str, &str); 5] = [
    ("/", "text/html", include_str!("../../dashboard/index.html")),
    ("/dashboard/icon.svg", "image/svg+xml", include_str!("../../dashboard/icon.svg")),
    ("/dashboard/main.css", "text/css", include_str!("../../dashboard/dist/main.css")),
    ("/dashboard/main.js", "text/javascript", include_str!("../../dashboard/dist/main.js")),
    ("/dashboard/licenses.txt", "text/plain", include_str!("../../dashboard/dist/licenses.txt")),
];

pub(super) fn router() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (route, media_type, text)| {
        let content_type = [(CONTENT_TYPE, format!("{media_type}; charset=utf-8"))];
        let headers = [
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(route, get((content_type, headers, text)))
    })
}

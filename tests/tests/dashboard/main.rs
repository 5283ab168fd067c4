//! The dashboard in Chromium, and the routes that it reads.

/// A filter goes by a test's path and not by its suite, so all are in one module.
mod page {
    mod checks;
    mod culprits;
    mod input;
    mod masters;
    mod outages;
    mod periods;
    mod routes;
    mod safety;
    mod states;
}

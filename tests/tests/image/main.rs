//! The image that xtask has built from the Dockerfile, run as the manual says. These run only in
//! a guest with systemd, and only with `--full`.

mod docker;
mod kubernetes;

use std::path::PathBuf;

/// Its name in its archive, and in the chart.
const IMAGE: &str = concat!("tenantry:", env!("CARGO_PKG_VERSION"));

fn archive() -> PathBuf {
    let named = std::env::var_os("TENANTRY_TEST_IMAGE");
    named.expect("TENANTRY_TEST_IMAGE; run this through `cargo xtask test --full`").into()
}

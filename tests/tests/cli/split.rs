//! The settings of `tenantry split`.

use serde_json::{Value, json};
use tenantry_tests::*;

use crate::mistakes::assert_refused;

fn listed(cluster: &Cluster) -> Value {
    serde_json::from_str::<Value>(&cluster.tenantry("split --json").ok()).expect("JSON")["splits"]
        .take()
}

#[test]
fn a_setting_overrides_the_config_until_it_is_reset() {
    let cluster = Cluster::with_config("[[split]]\nworkflow = 'pg'\nby = 'Database'");
    let configured = json!({ "workflow": "pg", "by": "database", "source": "config" });
    assert_eq!(listed(&cluster), json!([configured]));

    cluster.tenantry("split pg --off").ok();
    cluster.tenantry("split kv --by CLIENT").ok();
    let table = cluster.tenantry("split").ok();
    assert_eq!(
        Vec::from_iter(table.split_whitespace()).join(" "),
        "WORKFLOW BY SOURCE kv client command pg off command"
    );
    cluster.tenantry("split pg --reset").ok();
    assert_eq!(listed(&cluster)[1], configured);

    for (arguments, code, hint) in [
        ("pg", 2, "--by"),
        ("--off", 2, "NAME"),
        ("pg --by user", 2, "role"),
        ("pg --by role --off", 2, "--off"),
        ("other --off", 2, "another name"),
        ("pg --reset", 1, "nothing for pg"),
    ] {
        assert_refused(&mut cluster.tenantry(&format!("split {arguments}")), code, hint);
    }
}

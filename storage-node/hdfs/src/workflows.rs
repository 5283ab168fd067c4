//! The store's own workflows, and those that clients name.

use tenantry_meter::Workflow;
use tenantry_model::Workflow as Name;

/// The workflow of the background work called `name`, such as `system/replication`.
pub fn system(name: &'static str) -> Workflow {
    Workflow::new(&format!("system/{name}")).expect("a plain name")
}

/// The workflow for what a client says. Any text gives one, but none gives one of the store's own.
pub fn client_workflow(text: &str) -> Workflow {
    let mut name = Name::sanitized(text);
    if name.parts().next() == Some("system") {
        name = Name::sanitized(&format!("_{name}"));
    }
    Workflow::new(name.as_str()).unwrap_or_default()
}

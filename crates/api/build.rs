//! Generates the services, and gives the controller's messages their JSON form.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

const FILES: [&str; 3] =
    ["tenantry/v1/controller.proto", "tenantry/v1/fleet.proto", "tenantry/v1/agent.proto"];

const QUERIES: [&str; 11] = [
    "UsageRequest",
    "ActivityRequest",
    "RecentRequest",
    "ClearLimitsRequest",
    "AuditRequest",
    "ExplainRequest",
    "DecisionsRequest",
    "SeriesRequest",
    "TimelineRequest",
    "IncidentsRequest",
    "JobsRequest",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // protox compiles the files in this process, so that no protoc need be installed.
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure().btree_map(".");
    let public = descriptors.file.iter().filter(|file| file.name() == FILES[0]);
    for name in public.flat_map(|file| &file.message_type).map(|message| message.name()) {
        let mut attributes =
            "#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]".to_owned();
        if name.ends_with("Request") {
            attributes += "#[serde(default, deny_unknown_fields)]";
        }
        if QUERIES.contains(&name) {
            attributes += "#[derive(utoipa::IntoParams)] #[into_params(parameter_in = Query)]";
        }
        builder = builder.message_attribute(format!(".tenantry.v1.{name}"), attributes);
    }
    for field in ["UsageRow.host", "UsageRow.resource", "ActivityRow.host", "ActivityRow.resource"]
    {
        builder =
            builder.field_attribute(field, r#"#[serde(skip_serializing_if = "Option::is_none")]"#);
    }
    builder
        .field_attribute(
            "SetLimitsRequest.rates",
            r#"#[serde(deserialize_with = "crate::json::rates")]"#,
        )
        .compile_fds(descriptors)?;
    Ok(())
}

//! The fields of the API's Pod that are read. A decoder for all of them is slow to compile and to run.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, NamespaceResourceScope, Resource};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct PodObject {
    pub metadata: ObjectMeta,
    pub spec: Option<PodSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub priority: Option<i32>,
}

impl Resource for PodObject {
    const API_VERSION: &str = Pod::API_VERSION;
    const GROUP: &str = Pod::GROUP;
    const KIND: &str = Pod::KIND;
    const VERSION: &str = Pod::VERSION;
    const URL_PATH_SEGMENT: &str = Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for PodObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

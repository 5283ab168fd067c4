//! Tenantry's protobuf services, which are also its JSON.

//! The tenantry command.

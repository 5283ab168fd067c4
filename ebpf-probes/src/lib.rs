//! Tenantry's kernel programs and their loader.

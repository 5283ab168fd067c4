//! What every Tenantry daemon needs.

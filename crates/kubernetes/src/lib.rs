//! What Tenantry reads from a Kubernetes API server, and the Events that it posts there.

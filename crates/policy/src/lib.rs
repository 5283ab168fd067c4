//! How a limit is shared among the places that enforce it.

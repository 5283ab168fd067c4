//! Limits, with the rate that counts against each.

use tenantry_api::v1::LimitRow;
use tenantry_model::Limit;
use tenantry_usage::Live;

/// A row for each limit, in the same order.
pub struct ListedLimits {
    pub limits: Vec<Limit>,
    pub rows: Vec<LimitRow>,
    pub live: Live,
}

impl ListedLimits {
    /// This goes through the rows of each host that a limit is on.
    pub fn measured(self) -> Vec<LimitRow> {
        let measured = self.live.measure(&self.limits);
        let row = |(row, limit): (LimitRow, Limit)| LimitRow {
            measured: measured.get(&limit.id).copied(),
            ..row
        };
        self.rows.into_iter().zip(self.limits).map(row).collect()
    }
}

//! Decisions or incidents, each as JSON in a table of one column.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenantry_usage::{Span, Steps};

use crate::store::schema::{Column, Schema, Table, Tier};
use crate::store::{Interval, Store};

static EVENTS: Table = Table::new("events", &[Column::Text("json")]);
static SCHEMA: Schema = Schema {
    tables: &[&EVENTS],
    tiers: &[Tier {
        name: "all",
        step_ms: 1,
        segment_ms: 86_400_000,
        retention_ms: u64::MAX,
        weight: 1,
    }],
};

/// It keeps the latest that fit into its size.
pub struct EventLog<T> {
    /// For writing it.
    pub store: Arc<Store>,
    events: PhantomData<fn(T) -> T>,
}

impl<T> Clone for EventLog<T> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), events: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> EventLog<T> {
    /// As [`Store::open`].
    pub fn open(folder: &Path, max_bytes: u64) -> Self {
        Self { store: Store::open(folder, &SCHEMA, max_bytes).into(), events: PhantomData }
    }

    /// Adds events under a span, which is not empty.
    pub fn append<'a>(&self, span: Span, events: impl IntoIterator<Item = &'a T>)
    where
        T: 'a,
    {
        let (mut interval, mut is_empty) = (Interval::default(), true);
        for json in events.into_iter().filter_map(|event| serde_json::to_string(event).ok()) {
            let text = interval.text(&json);
            interval.push(&EVENTS, &[text]);
            is_empty = false;
        }
        if !is_empty {
            self.store.append(span, &interval);
        }
    }

    /// The last `count` wanted events whose spans meet `period`, in the order in which they were
    /// added, and the spans that could not be read.
    pub fn read(
        &self,
        period: Span,
        is_wanted: impl Fn(&T) -> bool,
        count: usize,
        deadline: Instant,
    ) -> anyhow::Result<(Vec<T>, Vec<Span>)> {
        let mut reader = self.store.reader(Steps::single(period), deadline);
        let mut events = VecDeque::new();
        reader.scan(&EVENTS, &mut |batch, _| {
            let rows = batch.spans.iter().zip(&batch.cells);
            for (_, cell) in rows.filter(|(span, _)| span.intersection(period).is_some()) {
                let event = serde_json::from_str(batch.names[*cell as usize]).ok();
                events.extend(event.filter(&is_wanted));
                events.drain(..events.len().saturating_sub(count));
            }
            Ok(())
        })?;
        Ok((events.into(), reader.damaged))
    }
}

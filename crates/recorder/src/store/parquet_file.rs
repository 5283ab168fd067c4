//! One table as a Parquet file: the span of each row's interval, and then the table's columns.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tenantry_usage::Span;

use super::interval::{ABSENT, Batch, NameTable, Record, intern};
use super::schema::{Column, Table, UNKNOWN};

/// This bounds the memory for writing and for reading.
const ROWS_PER_GROUP: usize = 8192;
const TIMES: [&str; 2] = ["start_time", "end_time"];

/// None, if the records have no row of this table.
pub fn write(table: &Table, records: &[Arc<Record>]) -> anyhow::Result<Option<Vec<u8>>> {
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema(table)?, properties(table).into())?;
    let (mut group, mut rows) = (Vec::new(), 0);
    for record in records {
        let Some(batch) = record.batch(table)? else { continue };
        rows += batch.spans.len();
        group.push(batch);
        if rows >= ROWS_PER_GROUP {
            write_group(&mut writer, table, &std::mem::take(&mut group))?;
            rows = 0;
        }
    }
    if rows > 0 {
        write_group(&mut writer, table, &group)?;
    }
    let has_rows = !writer.flushed_row_groups().is_empty();
    Ok(Some(writer.into_inner()?).filter(|_| has_rows))
}

fn schema(table: &Table) -> anyhow::Result<parquet::schema::types::TypePtr> {
    let times = TIMES.map(|name| format!("required int64 {name} (TIMESTAMP(MILLIS,true));"));
    let columns = table.columns.iter().map(|column| match column {
        Column::Text(name) => format!("optional binary {name} (STRING);"),
        Column::Number(name) | Column::Sum(name) => format!("required int64 {name};"),
        Column::Max(name) => format!("optional int64 {name};"),
    });
    let fields = String::from_iter(times.into_iter().chain(columns));
    Ok(parse_message_type(&format!("message {} {{ {fields} }}", table.name))?.into())
}

fn properties(table: &Table) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let numbers = table.columns.iter().filter(|column| !matches!(column, Column::Text(_)));
    for name in numbers.map(|column| column.name()).chain(TIMES) {
        properties = properties
            .set_column_dictionary_enabled(name.into(), false)
            .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

fn write_group(
    writer: &mut SerializedFileWriter<Vec<u8>>,
    table: &Table,
    batches: &[Batch],
) -> anyhow::Result<()> {
    let mut group = writer.next_row_group()?;
    for time in [|span: &Span| span.start as i64, |span: &Span| span.end as i64] {
        let times = Vec::from_iter(batches.iter().flat_map(|batch| &batch.spans).map(time));
        let mut output = group.next_column()?.context("a column is missing")?;
        output.typed::<Int64Type>().write_batch(&times, None, None)?;
        output.close()?;
    }
    for (at, column) in table.columns.iter().enumerate() {
        let mut output = group.next_column()?.context("a column is missing")?;
        for batch in batches {
            let cells = batch.cells.iter().skip(at).step_by(table.columns.len()).copied();
            match column {
                Column::Text(_) => {
                    let levels = Vec::from_iter(cells.clone().map(|it| i16::from(it != ABSENT)));
                    let texts =
                        texts(cells.filter(|it| *it != ABSENT).map(|it| batch.names[it as usize]));
                    output.typed::<ByteArrayType>().write_batch(&texts, Some(&levels), None)?
                }
                Column::Max(_) => {
                    let levels = Vec::from_iter(cells.clone().map(|it| i16::from(it != UNKNOWN)));
                    let known = Vec::from_iter(cells.filter(|cell| *cell != UNKNOWN));
                    output.typed::<Int64Type>().write_batch(&known, Some(&levels), None)?
                }
                _ => output.typed::<Int64Type>().write_batch(&Vec::from_iter(cells), None, None)?,
            };
        }
        output.close()?;
    }
    group.close()?;
    Ok(())
}

/// They share one allocation.
fn texts<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<ByteArray> {
    let mut all = Bytes::from(String::from_iter(names.clone()));
    names.map(|name| all.split_to(name.len()).into()).collect()
}

/// Shows the `visitor` each row group that has an interval for which `is_wanted` holds.
pub fn read(
    table: &Table,
    file: Bytes,
    is_wanted: impl Fn(Span) -> bool,
    visitor: &mut dyn FnMut(&Batch) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let reader = SerializedFileReader::new(file)?;
    for number in 0..reader.num_row_groups() {
        let group = reader.get_row_group(number)?;
        let [starts, ends] = TIMES.map(|name| read_column::<Int64Type>(&*group, name));
        let ((starts, _), (ends, _)) = starts?.zip(ends?).context("it has no times")?;
        let span = |(start, end): (i64, i64)| Span { start: start as u64, end: end as u64 };
        let spans = Vec::from_iter(starts.into_iter().zip(ends).map(span));
        if !spans.iter().copied().any(&is_wanted) {
            continue;
        }
        let (mut names, width) = (NameTable::default(), table.columns.len());
        let mut cells =
            Vec::from_iter(table.columns.iter().map(|it| it.default_cell())).repeat(spans.len());
        intern(&mut names, "");
        for (at, column) in table.columns.iter().enumerate() {
            let cells = cells.iter_mut().skip(at).step_by(width);
            if let Column::Text(name) = column {
                let (texts, levels) =
                    read_column::<ByteArrayType>(&*group, name)?.context("it lacks a key")?;
                number_texts(&texts, not_null(cells, &levels), &mut names)?;
            } else if let Some((values, levels)) = read_column::<Int64Type>(&*group, column.name())?
            {
                not_null(cells, &levels).zip(values).for_each(|(cell, value)| *cell = value);
            }
        }
        visitor(&Batch { names: names.iter().map(Box::as_ref).collect(), spans, cells })?;
    }
    Ok(())
}

/// A column that has no nulls has no levels.
fn not_null<T>(cells: impl Iterator<Item = T>, levels: &[i16]) -> impl Iterator<Item = T> {
    cells.enumerate().filter(|(row, _)| levels.get(*row) != Some(&0)).map(|(_, cell)| cell)
}

/// Equal texts of one dictionary are at one address, so each is looked at only once.
fn number_texts<'a>(
    texts: &[ByteArray],
    cells: impl Iterator<Item = &'a mut i64>,
    names: &mut NameTable,
) -> anyhow::Result<()> {
    let mut numbers: foldhash::HashMap<*const [u8], i64> = Default::default();
    for (cell, text) in cells.zip(texts) {
        *cell = match numbers.get(&std::ptr::from_ref(text.data())) {
            Some(number) => *number,
            None => *numbers.entry(text.data()).or_insert(intern(names, text.as_utf8()?)),
        };
    }
    Ok(())
}

/// The values that are not null, and the definition levels of a column that may have nulls.
type Values<T> = (Vec<<T as DataType>::T>, Vec<i16>);

fn read_column<T: DataType>(
    group: &dyn RowGroupReader,
    name: &str,
) -> anyhow::Result<Option<Values<T>>> {
    let mut columns = group.metadata().columns().iter();
    let is_it = |column: &parquet::file::metadata::ColumnChunkMetaData| {
        column.column_descr().name() == name && column.column_type() == T::get_physical_type()
    };
    let Some(at) = columns.position(is_it) else { return Ok(None) };
    let (mut values, mut levels) = (Vec::new(), Vec::new());
    let mut reader = get_typed_column_reader::<T>(group.get_column_reader(at)?);
    reader.read_records(
        group.metadata().num_rows() as usize,
        Some(&mut levels),
        None,
        &mut values,
    )?;
    Ok(Some((values, levels)))
}

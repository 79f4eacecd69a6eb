//! Prints rows as they come. A record's text can steer neither a terminal nor a spreadsheet.

use std::io::{self, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use pollwright::cli::query::{inert, inert_json, inert_lines, render_table};

use crate::engine::{JsonRows, NonFinite};

/// A table is laid out in memory, so a long one is printed as several.
const TABLE_ROWS: usize = 1000;
const TABLE_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

pub(super) struct Printer {
    format: Format,
    names: Vec<String>,
    rows: JsonRows,
    /// Nothing is printed before the first row, so a query that fails at once prints nothing.
    has_printed: bool,
    table: Vec<Vec<String>>,
    table_bytes: usize,
}

impl Printer {
    pub fn new(format: Format, columns: SchemaRef) -> Self {
        let names = columns.fields().iter().map(|field| field.name().clone()).collect();
        let rows = JsonRows::new(columns, NonFinite::Null);
        Self { format, names, rows, has_printed: false, table: Vec::new(), table_bytes: 0 }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut text = String::new();
        match self.format {
            Format::Json => {
                for row in self.rows.objects(batch)? {
                    text += if self.start() { "[\n" } else { ",\n" };
                    text += &inert_json(String::from_utf8(row).expect("JSON is UTF-8"));
                }
            }
            Format::Csv => {
                for row in self.rows.values(batch)? {
                    if self.start() {
                        text += &self.csv_header();
                    }
                    text += &csv_line(row.iter().map(|json| Cell::of(json)));
                }
            }
            Format::Table => {
                for row in self.rows.values(batch)? {
                    self.table_bytes += row.iter().map(Vec::len).sum::<usize>();
                    self.table.push(row.iter().map(|json| Cell::of(json).for_table()).collect());
                    if self.table.len() == TABLE_ROWS || self.table_bytes >= TABLE_BYTES {
                        text += &self.take_table();
                    }
                }
            }
        }
        write(&text)
    }

    pub fn finish(mut self) -> Result<()> {
        match (self.format, self.has_printed) {
            (Format::Json, true) => write("\n]\n"),
            (Format::Json, false) => write("[]\n"),
            (Format::Csv, true) => Ok(()),
            (Format::Csv, false) => write(&self.csv_header()),
            (Format::Table, true) if self.table.is_empty() => Ok(()),
            (Format::Table, _) => write(&self.take_table()),
        }
    }

    /// Whether this is the first output.
    fn start(&mut self) -> bool {
        !std::mem::replace(&mut self.has_printed, true)
    }

    fn csv_header(&self) -> String {
        csv_line(self.names.iter().cloned().map(Cell::Text))
    }

    fn take_table(&mut self) -> String {
        let header: Vec<_> = self.names.iter().map(|name| inert(name)).collect();
        let gap = if self.start() { "" } else { "\n" };
        self.table_bytes = 0;
        format!("{gap}{}\n", render_table(&header, &std::mem::take(&mut self.table)))
    }
}

fn write(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

enum Cell {
    Null,
    Text(String),
    /// A number, a boolean, a list or an object.
    Json(String),
}

impl Cell {
    fn of(json: &[u8]) -> Self {
        serde_json::from_slice(json).map_or_else(
            |_| Self::Json(String::from_utf8_lossy(json).into()),
            |text: Option<String>| text.map_or(Self::Null, Self::Text),
        )
    }

    fn for_table(self) -> String {
        match self {
            Self::Null => "-".into(),
            Self::Text(text) => inert_lines(&text),
            Self::Json(json) => inert(&json),
        }
    }

    fn for_csv(self) -> String {
        let text = match self {
            Self::Null => return String::new(),
            // A spreadsheet would run it as a formula.
            Self::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            Self::Text(text) | Self::Json(text) => text,
        };
        let text = text.split('\n').map(inert).collect::<Vec<_>>().join("\n");
        // Some spreadsheets split at a semicolon too.
        if text.is_empty() || [',', ';', '"', '\n'].into_iter().any(|mark| text.contains(mark)) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    }
}

fn csv_line(cells: impl Iterator<Item = Cell>) -> String {
    cells.map(Cell::for_csv).collect::<Vec<_>>().join(",") + "\n"
}

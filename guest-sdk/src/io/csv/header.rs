//! Finds a file's delimiter and header among its first rows.

use super::Csv;
use super::fields::Wanted;
use super::scan::{Scanned, Scanner};
use std::fmt;

/// The header must start within this many bytes.
pub(super) const HEAD_BYTES: usize = 64 << 10;
const HEAD_ROWS: usize = 40;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub(super) struct Header {
    pub delimiter: u8,
    /// The bytes before the first row of data.
    pub len: usize,
    /// Empty if the file has no header.
    pub names: Vec<String>,
    /// The column of each struct field that has one.
    pub matches: Vec<(&'static str, usize)>,
    /// Whether the file puts spaces around its delimiters.
    pub is_padded: bool,
    pub decimal_comma: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("no row near the top names any of the columns {wanted:?}; the first row is {first:?}")]
    NoHeader { wanted: &'static [&'static str], first: Vec<String> },
    #[error("the header has more than one column named `{0}`")]
    Repeated(String),
    #[error("the header cannot be read: a quote is out of place or never closed")]
    Unreadable,
}

/// A row near the top of the file, as one delimiter divides it.
struct Candidate {
    cells: Vec<String>,
    is_padded: bool,
    end: usize,
}

impl Candidate {
    /// A title fills one cell, though a spreadsheet pads it to the table's width.
    fn is_title(&self) -> bool {
        self.cells[1..].iter().all(String::is_empty)
    }

    fn named(&self, fields: &[&str]) -> usize {
        fields.iter().filter(|field| self.cells.iter().any(|cell| alike(cell, field))).count()
    }
}

/// Whether two names differ only in case, spaces, hyphens and underscores.
fn alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'))
            .flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

fn candidates(head: &str, delimiter: u8, skip: usize) -> Vec<Candidate> {
    let (mut scanner, mut rows) = (Scanner::new(head.into(), delimiter), Vec::new());
    while rows.len() < skip + HEAD_ROWS {
        let is_readable = match scanner.next_row() {
            Scanned::Row if scanner.is_blank() => continue,
            Scanned::Row => true,
            Scanned::Malformed => false,
            Scanned::InQuotes | Scanned::End => break,
        };
        // What this delimiter cannot divide is one cell, as a title is.
        let width = if is_readable { scanner.width() } else { 1 };
        rows.push(Candidate {
            cells: (0..width).map(|i| scanner.field(i, false).trim().into()).collect(),
            is_padded: (0..width).any(|i| scanner.field(i, true) != scanner.field(i, false)),
            end: scanner.position(),
        });
    }
    rows.split_off(skip.min(rows.len()))
}

/// The header's index, and a score for comparing delimiters.
fn choose(rows: &[Candidate], wanted: Wanted, is_first: bool) -> Option<(usize, [usize; 3])> {
    let rows_alike = |index: usize| {
        rows[index..].iter().filter(|row| row.cells.len() == rows[index].cells.len()).count()
    };
    let possible = 0..if is_first { rows.len().min(1) } else { rows.len() };
    if let Wanted::Fields(fields) = wanted {
        let score =
            |index: usize| [rows[index].named(fields), rows[index].cells.len(), rows_alike(index)];
        return possible.rev().map(|index| (index, score(index))).max_by_key(|(_, score)| *score);
    }
    // A narrow row above a wider table is a title, unless the table is the exception.
    let table = possible.clone().find(|&index| !rows[index].is_title());
    match table.filter(|&index| index == 0 || 2 * rows_alike(index) > rows.len() - index) {
        Some(index) => Some((index, [1, rows_alike(index), rows[index].cells.len()])),
        None => possible.map(|index| (index, [0, rows_alike(index), 0])).next(),
    }
}

impl Header {
    /// `head` is the start of the file. Gives `None` if the file has no rows at all.
    pub fn find(head: &str, format: Csv, wanted: Wanted) -> Result<Option<Self>, Problem> {
        // Every segment must see the same text, however long its first block was.
        let rest = head.as_bytes().get(HEAD_BYTES - 1..).unwrap_or_default();
        let head = memchr::memchr(b'\n', rest).map_or(head, |end| &head[..HEAD_BYTES + end]);
        // Excel's way to state the delimiter.
        let (stated, preamble) = match head.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter @ 1..0x80, b'\r' | b'\n', ..] => {
                (Some(*delimiter), 6)
            }
            _ => (None, 0),
        };
        let (head, skip) = (&head[preamble..], format.skip_rows.unwrap_or(0));
        let stated = format.delimiter.or(stated);
        let mut header = Self {
            delimiter: stated.unwrap_or(b','),
            len: preamble,
            names: Vec::new(),
            matches: Vec::new(),
            is_padded: false,
            decimal_comma: format.decimal_comma,
        };
        if format.no_header {
            let last_skipped =
                skip.checked_sub(1).map(|last| candidates(head, header.delimiter, last));
            header.len +=
                last_skipped.map_or(0, |rows| rows.first().map_or(head.len(), |row| row.end));
            return Ok(Some(header));
        }
        let delimiters = if stated.is_some() { stated.as_slice() } else { &DELIMITERS };
        let readings = delimiters.iter().rev().filter_map(|&delimiter| {
            let mut rows = candidates(head, delimiter, skip);
            let (index, score) = choose(&rows, wanted, format.skip_rows.is_some())?;
            Some((score, delimiter, rows.swap_remove(index)))
        });
        let Some((score, delimiter, row)) = readings.max_by_key(|(score, ..)| *score) else {
            return if head.contains('"') && skip == 0 {
                Err(Problem::Unreadable)
            } else {
                Ok(None)
            };
        };
        if let (Wanted::Fields(wanted), 0) = (wanted, score[0]) {
            let first = candidates(head, delimiter, skip).swap_remove(0).cells;
            return Err(Problem::NoHeader { wanted, first });
        }
        (header.delimiter, header.len) = (delimiter, preamble + row.end.min(head.len()));
        (header.names, header.is_padded) = (row.cells, row.is_padded);
        header.match_columns(wanted)?;
        Ok(Some(header))
    }

    fn match_columns(&mut self, wanted: Wanted) -> Result<(), Problem> {
        // A delimiter at the end of each line makes no column.
        while self.names.len() > 1 && self.names.last().is_some_and(String::is_empty) {
            self.names.pop();
        }
        match wanted {
            Wanted::Fields(fields) => {
                for &field in fields {
                    let is_exact = self.names.iter().any(|name| name == field);
                    let fits = |name: &str| {
                        name == field || !is_exact && !fields.contains(&name) && alike(name, field)
                    };
                    let mut columns =
                        (0..self.names.len()).filter(|&column| fits(&self.names[column]));
                    match (columns.next(), columns.next()) {
                        (Some(_), Some(_)) => return Err(Problem::Repeated(field.into())),
                        // An alias may name a column that is taken.
                        (Some(column), _) if self.matches.iter().all(|known| known.1 != column) => {
                            self.matches.push((field, column))
                        }
                        _ => {}
                    }
                }
            }
            Wanted::Names => {
                let mut seen = std::collections::BTreeSet::new();
                for (column, name) in self.names.iter_mut().enumerate() {
                    if name.is_empty() {
                        *name = format!("column_{}", column + 1);
                    }
                    if !seen.insert(name.clone()) {
                        return Err(Problem::Repeated(name.clone()));
                    }
                }
            }
            Wanted::Positions => {}
        }
        Ok(())
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.names)
    }
}

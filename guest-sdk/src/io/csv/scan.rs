//! Cuts CSV text into rows and fields.
//!
//! The positions of all delimiters, quotes and line ends are found first, 64 bytes at a time, and
//! the grammar then looks only at those. A quote opens a field only at its start, apart from
//! spaces; elsewhere it is text. CR, LF and CRLF all end a row.

use std::borrow::Cow;
use wasmgrid_core::simd::Marks;

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Plain,
    /// It holds doubled quotes.
    Escaped,
}

#[derive(Clone, Copy)]
struct Field {
    start: u32,
    end: u32,
    quoting: Quoting,
}

pub(super) enum Scanned {
    Row,
    /// A row in which text follows a closing quote.
    Malformed,
    /// The text ends inside a quoted field of the next row.
    InQuotes,
    End,
}

pub(super) struct Scanner {
    /// Ends with a line end, unless it is empty.
    text: String,
    delimiter: u8,
    marks: Marks,
    next_mark: usize,
    position: usize,
    fields: Vec<Field>,
}

impl Scanner {
    pub fn new(text: String, delimiter: u8) -> Self {
        let (marks, fields) = (Marks::default(), Vec::new());
        let mut scanner =
            Self { text: String::new(), delimiter, marks, next_mark: 0, position: 0, fields };
        scanner.load(text);
        scanner
    }

    /// Starts on new text, which starts with a row.
    pub fn load(&mut self, mut text: String) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        self.marks.find::<8, _>(text.as_bytes(), [self.delimiter, b'"', b'\n', b'\r']);
        (self.text, self.next_mark, self.position) = (text, 0, 0);
    }

    /// Where the next row starts.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.position
    }

    /// The length of the rows so far, and the text after them.
    pub fn take_rest(&mut self) -> (usize, String) {
        (self.position, std::mem::take(&mut self.text)[self.position..].into())
    }

    #[inline]
    pub fn next_row(&mut self) -> Scanned {
        let bytes = self.text.as_bytes();
        let mut marks = self.marks[self.next_mark..].iter();
        let (mut start, mut is_malformed) = (self.position, false);
        // The field so far, if it was quoted.
        let mut quoted: Option<Field> = None;
        self.fields.clear();
        while let Some(&mark) = marks.next() {
            let at = mark as usize;
            let byte = bytes[at];
            if byte == b'"' {
                if quoted.is_some() || !is_padding(&bytes[start..at]) {
                    continue;
                }
                let mut quoting = Quoting::Plain;
                let end = loop {
                    let Some(&end) = marks.find(|&&mark| bytes[mark as usize] == b'"') else {
                        return Scanned::InQuotes;
                    };
                    if bytes[end as usize + 1] != b'"' {
                        break end;
                    }
                    marks.next();
                    quoting = Quoting::Escaped;
                };
                (quoted, start) = (Some(Field { start: mark + 1, end, quoting }), end as usize + 1);
                continue;
            }
            self.fields.push(match quoted.take() {
                None => Field { start: start as u32, end: mark, quoting: Quoting::None },
                Some(field) => {
                    is_malformed |= !is_padding(&bytes[start..at]);
                    field
                }
            });
            start = at + 1;
            if byte != self.delimiter {
                if byte == b'\r' && bytes[start] == b'\n' {
                    marks.next();
                    start += 1;
                }
                (self.position, self.next_mark) = (start, self.marks.len() - marks.len());
                return if is_malformed { Scanned::Malformed } else { Scanned::Row };
            }
        }
        Scanned::End
    }

    /// The number of fields in the last row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// A field of the last row. `trim` removes spaces around it unless it was quoted.
    #[inline(always)]
    pub fn field(&self, index: usize, trim: bool) -> Cow<'_, str> {
        let Field { start, end, quoting } = self.fields[index];
        let text = &self.text[start as usize..end as usize];
        match quoting {
            Quoting::None if trim => text.trim().into(),
            Quoting::Escaped => text.replace("\"\"", "\"").into(),
            _ => text.into(),
        }
    }

    /// Whether the last row has nothing but spaces in its fields from `first` on.
    #[inline]
    pub fn is_blank_from(&self, first: usize) -> bool {
        let bytes = |field: &Field| &self.text.as_bytes()[field.start as usize..field.end as usize];
        self.fields[first..].iter().all(|field| is_padding(bytes(field)))
    }

    /// Whether the last row is empty. A lone `""` is how one empty value is written.
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        self.is_blank_from(0) && (self.width() > 1 || self.fields[0].quoting == Quoting::None)
    }
}

#[inline(always)]
fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == b' ' || byte == b'\t')
}

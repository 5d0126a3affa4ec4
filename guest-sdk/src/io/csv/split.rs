//! Tells whether a line in the middle of a file starts inside a quoted field.
//!
//! The text before it is scanned twice, supposing that it starts outside quotes and inside them.
//! Usually the two readings come to agree, or one breaks the grammar; if not, a longer stretch is
//! tried. The segment that ends at the line knows the truth, and fails the job if this was wrong.

use super::header::Header;
use super::scan::{Scanned, Scanner};
use super::{Segment, read_range};

/// A stretch this long without any quote is taken to be outside quotes.
const LONGEST_QUOTED: u64 = 1 << 20;

/// Whether the first line that starts at or after `offset` starts inside quotes.
pub(super) fn is_quoted_at(segment: &Segment, header: &Header, offset: u64) -> bool {
    let mut stretch = 2 << 10;
    loop {
        let start = offset.saturating_sub(stretch);
        let text = read_range(segment, start..offset);
        if start == 0 {
            return text
                .get(header.len..)
                .is_some_and(|rows| ending(rows.into(), header).in_quotes);
        }
        if memchr::memchr(b'"', text.as_bytes()).is_some() {
            let (inside, outside) = (ending(format!("\"{text}"), header), ending(text, header));
            if inside.in_quotes == outside.in_quotes || inside.is_malformed != outside.is_malformed
            {
                return if outside.is_malformed { inside.in_quotes } else { outside.in_quotes };
            }
            if stretch > 8 * LONGEST_QUOTED {
                return outside.in_quotes;
            }
        } else if stretch >= LONGEST_QUOTED {
            return false;
        }
        stretch *= 8;
    }
}

struct Ending {
    in_quotes: bool,
    is_malformed: bool,
}

fn ending(text: String, header: &Header) -> Ending {
    let (mut scanner, mut is_malformed) = (Scanner::new(text, header.delimiter), false);
    loop {
        match scanner.next_row() {
            Scanned::Row => {}
            Scanned::Malformed => is_malformed = true,
            ended => return Ending { in_quotes: matches!(ended, Scanned::InQuotes), is_malformed },
        }
    }
}

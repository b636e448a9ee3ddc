//! Writes aligned columns under a header.

use std::io::{self, Write};

use anstyle::Style;
use readyline_serve::escape;
use unicode_width::UnicodeWidthStr;

/// A longer cell pushes the rest of its own row to the right, and does not widen every row.
const WIDEST_COLUMN: usize = 80;
const GAP: usize = 2;

/// Escaped text, and how to show it.
pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn styled(text: &str, style: Style) -> Self {
        Self { text: escape::text(text).into_owned(), style }
    }

    pub(crate) fn plain(text: &str) -> Self {
        Self::styled(text, Style::new())
    }
}

/// Writes `rows`, of which the first is the header, with `indent` before each. Widths are counted
/// in a terminal's columns, of which `準` takes two. Empty cells at the end of a row are left out.
pub(crate) fn write<const N: usize>(
    out: &mut dyn Write,
    indent: &str,
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> io::Result<()> {
    let rows: Vec<[Cell; N]> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].text.width()).max();
        widest.unwrap_or_default().min(WIDEST_COLUMN)
    });
    for row in &rows {
        let shown = row.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1);
        let mut padding = 0;
        write!(out, "{indent}")?;
        for (Cell { text, style }, width) in row[..shown].iter().zip(widths) {
            write!(out, "{:padding$}{style}{text}{style:#}", "")?;
            padding = width.saturating_sub(text.width()) + GAP;
        }
        writeln!(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines<const N: usize>(rows: &[[&str; N]]) -> Vec<String> {
        let mut out = Vec::new();
        write(&mut out, " ", rows.iter().map(|row| row.map(Cell::plain))).unwrap();
        String::from_utf8(out).unwrap().lines().map(str::to_owned).collect()
    }

    #[test]
    fn cells_line_up_by_the_columns_that_they_take_once_escaped() {
        assert_eq!(
            lines(&[["A", "B", ""], ["準備中", "1", ""], ["e\u{301}", "2", "x"], ["\t", "", ""]]),
            [" A       B", " 準備中  1", " e\u{301}       2  x", r" \t"]
        );
        assert_eq!(lines(&[["A", "B"], ["\u{9b}", "1"]]), [" A       B", r" \u{9b}  1"]);
    }

    #[test]
    fn one_long_cell_does_not_widen_the_other_rows() {
        let long = "a".repeat(100_000);
        let lines = lines(&[["A", "B"], [&long, "1"]]);
        assert_eq!((lines[0].len(), &lines[1]), (WIDEST_COLUMN + 4, &format!(" {long}  1")));
    }
}

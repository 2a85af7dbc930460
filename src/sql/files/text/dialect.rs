//! Cuts a row of CSV into its cells. Quotes that do not pair up are an error, never a guess.

use std::borrow::Cow;

use datafusion::common::config::CsvOptions;

const BAD_QUOTES: &str = "has a quoted value that does not end in a quote. If quotes are \
    escaped as \\\", as by Spark, add /*+ OPTIONS('escape' = '\\') */. If nothing is quoted, add \
    /*+ OPTIONS('quote' = '') */";

/// The characters that separate, quote and escape the cells of one file.
#[derive(Clone)]
pub struct Dialect {
    pub delimiter: u8,
    /// Whether the spaces after a delimiter belong to it.
    pub skips_spaces: bool,
    quote: u8,
    /// The escape character, or the quote if none is set.
    escape: u8,
    comment: Option<u8>,
    line_ends: [u8; 2],
    /// Which bytes end a cell that is not quoted.
    stops: [bool; 256],
}

/// The byte range of a cell in its block's text, without the quotes around it.
#[derive(Clone, Copy, Default)]
pub struct TextCell {
    start: u32,
    end: u32,
    pub is_quoted: bool,
    has_escapes: bool,
}

impl TextCell {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

impl Dialect {
    pub fn new(options: &CsvOptions, delimiter: u8) -> Self {
        let line_ends = options.terminator.map_or([b'\r', b'\n'], |end| [end; 2]);
        Self {
            delimiter,
            skips_spaces: false,
            quote: options.quote,
            escape: options.escape.unwrap_or(options.quote),
            comment: options.comment,
            line_ends,
            stops: std::array::from_fn(|byte| {
                byte == usize::from(delimiter) || line_ends.contains(&(byte as u8))
            }),
        }
    }

    /// The text without its trailing line ends. They start no row, and a last CR may be half of a
    /// CRLF.
    pub fn rows_of<'a>(&self, text: &'a str) -> &'a [u8] {
        text.trim_end_matches(self.line_ends.map(char::from)).as_bytes()
    }

    /// Adds the cells of the row that starts at `at`, and returns where the next row starts, or
    /// `None` if this row may go on beyond `text`. A comment is a row of no cells.
    pub fn row(
        &self,
        text: &[u8],
        mut at: usize,
        is_whole: bool,
        cells: &mut Vec<TextCell>,
    ) -> Result<Option<usize>, &'static str> {
        let after_spaces = |at: usize| {
            at + text[at..]
                .iter()
                .take_while(|&&byte| byte == b' ' && byte != self.delimiter)
                .count()
        };
        if self.comment.is_some() && text.get(at) == self.comment.as_ref() {
            at += text[at..].iter().take_while(|byte| !self.line_ends.contains(byte)).count();
        } else {
            loop {
                if text.get(at) == Some(&self.quote) {
                    let Some(cell) = self.quoted(text, at + 1) else {
                        return if is_whole { Err(BAD_QUOTES) } else { Ok(None) };
                    };
                    cells.push(cell);
                    at = after_spaces(cell.end as usize + 1);
                } else {
                    let start = at as u32;
                    while at < text.len() && !self.stops[text[at] as usize] {
                        at += 1;
                    }
                    cells.push(TextCell {
                        start,
                        end: at as u32,
                        is_quoted: false,
                        has_escapes: false,
                    });
                }
                if text.get(at) != Some(&self.delimiter) {
                    break;
                }
                at = if self.skips_spaces { after_spaces(at + 1) } else { at + 1 };
            }
        }
        match text[at..] {
            [] => Ok(is_whole.then_some(at)),
            [b'\r', b'\n', ..] if self.line_ends == *b"\r\n" => Ok(Some(at + 2)),
            [end, ..] if self.line_ends.contains(&end) => Ok(Some(at + 1)),
            _ => Err(BAD_QUOTES),
        }
    }

    fn quoted(&self, text: &[u8], start: usize) -> Option<TextCell> {
        let (mut at, mut has_escapes) = (start, false);
        loop {
            at += memchr::memchr2(self.quote, self.escape, &text[at..])?;
            if text.get(at + 1).is_some_and(|&next| self.escapes(text[at], next)) {
                (at, has_escapes) = (at + 2, true);
            } else if text[at] == self.quote {
                return Some(TextCell {
                    start: start as u32,
                    end: at as u32,
                    is_quoted: true,
                    has_escapes,
                });
            } else {
                at += 1;
            }
        }
    }

    fn escapes(&self, byte: u8, next: u8) -> bool {
        byte == self.escape && next == self.escape
            || next == self.quote && (byte == self.quote || byte == self.escape)
    }

    pub fn value<'a>(&self, text: &'a str, cell: TextCell) -> Cow<'a, str> {
        let spelt = &text[cell.start as usize..cell.end as usize];
        if !cell.has_escapes {
            return spelt.into();
        }
        let (mut value, mut rest) = (String::with_capacity(spelt.len()), spelt);
        while let Some(at) = rest.as_bytes().windows(2).position(|two| self.escapes(two[0], two[1]))
        {
            value.extend([&rest[..at], &rest[at + 1..at + 2]]);
            rest = &rest[at + 2..];
        }
        (value + rest).into()
    }
}

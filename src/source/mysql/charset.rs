//! MySQL's character sets. The log holds text as the column stores it, and the first copy asks for
//! the same bytes, so one decoder serves both.

use std::borrow::Cow;

use encoding_rs as web;

/// A character set that we can decode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    encoding: CharsetEncoding,
    /// The bytes that its widest character takes.
    pub max_width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CharsetEncoding {
    Utf8,
    Utf32,
    Other(&'static web::Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        let other = |encoding, max_width| (CharsetEncoding::Other(encoding), max_width);
        let (encoding, max_width) = match name {
            "utf8mb4" => (CharsetEncoding::Utf8, 4),
            "utf8mb3" | "utf8" => (CharsetEncoding::Utf8, 3),
            "ascii" => (CharsetEncoding::Utf8, 1),
            "utf32" => (CharsetEncoding::Utf32, 4),
            "ucs2" => other(web::UTF_16BE, 2),
            "utf16" => other(web::UTF_16BE, 4),
            "utf16le" => other(web::UTF_16LE, 4),
            "latin1" => other(web::WINDOWS_1252, 1),
            "latin2" => other(web::ISO_8859_2, 1),
            "latin5" => other(web::WINDOWS_1254, 1),
            "latin7" => other(web::ISO_8859_13, 1),
            "greek" => other(web::ISO_8859_7, 1),
            "hebrew" => other(web::ISO_8859_8, 1),
            "cp866" => other(web::IBM866, 1),
            "cp1250" => other(web::WINDOWS_1250, 1),
            "cp1251" => other(web::WINDOWS_1251, 1),
            "cp1256" => other(web::WINDOWS_1256, 1),
            "cp1257" => other(web::WINDOWS_1257, 1),
            "koi8r" => other(web::KOI8_R, 1),
            "koi8u" => other(web::KOI8_U, 1),
            "macroman" => other(web::MACINTOSH, 1),
            "tis620" => other(web::WINDOWS_874, 1),
            "gb2312" | "gbk" => other(web::GBK, 2),
            "gb18030" => other(web::GB18030, 4),
            "big5" => other(web::BIG5, 2),
            "sjis" | "cp932" => other(web::SHIFT_JIS, 2),
            "ujis" | "eucjpms" => other(web::EUC_JP, 3),
            "euckr" => other(web::EUC_KR, 2),
            _ => return None,
        };
        Some(Self { encoding, max_width })
    }

    /// The character set of an ENUM's or a SET's labels, which are text even in a binary column.
    pub fn of_labels(name: Option<&str>) -> Option<Self> {
        Self::named(name.filter(|name| *name != "binary").unwrap_or("utf8mb3"))
    }

    /// `None` if the bytes are not text in this character set.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self.encoding {
            // SAFETY: ASCII is UTF-8, and for short values it is much quicker to check.
            CharsetEncoding::Utf8 if bytes.is_ascii() => {
                Some(Cow::Borrowed(unsafe { str::from_utf8_unchecked(bytes) }))
            }
            _ => self.decode_slowly(bytes),
        }
    }

    fn decode_slowly(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self.encoding {
            CharsetEncoding::Utf8 => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            CharsetEncoding::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                units.iter().map(|unit| char::from_u32(u32::from_be_bytes(*unit))).collect()
            }
            CharsetEncoding::Other(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes)
            }
        }
    }
}

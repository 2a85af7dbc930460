//! Checksums for every byte of a Parquet file that a read depends on.
//!
//! The format has one for the body of a page, which we fill in and the parquet crate verifies,
//! whoever wrote it. It has none for a page's header, the page indexes or the footer. Those go in
//! the Thrift field that Parquet reserves for extensions, and that every reader skips. The field
//! ends its struct, so it is found and verified before anything is parsed. It holds hex digits,
//! because some readers take a field that they skip for UTF-8.
//!
//! A file with these checksums is *sealed*.

use datafusion::common::{Result, internal_datafusion_err};

use super::damaged;

/// In Thrift's compact protocol: the start of the binary field 32767, the start of an `i32` field
/// whose id is one above the last, and the end of a struct.
const EXTENSION: [u8; 4] = [0x08, 0xfe, 0xff, 0x03];
const NEXT_I32: u8 = 0x15;
const STOP: u8 = 0;

const DIGITS: usize = 8;
/// Ends the footer's extension.
const SIGNATURE: &[u8] = b"paimon-crc32";
/// The footer's length and `PAR1`.
const TRAILER_BYTES: usize = 8;
const DICTIONARY_PAGE: i32 = 2;

fn digits(number: u32) -> [u8; DIGITS] {
    std::array::from_fn(|at| b"0123456789abcdef"[(number >> (28 - 4 * at) & 15) as usize])
}

fn checksum(bytes: &[u8]) -> [u8; DIGITS] {
    digits(crc32fast::hash(bytes))
}

/// The fields that every page header starts with.
struct HeaderStart {
    page_type: i32,
    body_bytes: usize,
    /// Where the next field starts.
    end: usize,
}

impl HeaderStart {
    fn of(header: &[u8]) -> Option<Self> {
        let mut rest = header;
        let mut next = || {
            let field = rest.strip_prefix(&[NEXT_I32])?;
            let last = field.iter().take(5).position(|&byte| byte < 0x80)?;
            rest = &field[last + 1..];
            let zigzag = field[..=last].iter().rfold(0, |n, &byte| n << 7 | u32::from(byte & 0x7f));
            Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
        };
        let (page_type, _uncompressed_bytes, body_bytes) = (next()?, next()?, next()?);
        let end = header.len() - rest.len();
        Some(Self { page_type, body_bytes: body_bytes.try_into().ok()?, end })
    }
}

pub fn is_dictionary(header: &[u8]) -> bool {
    HeaderStart::of(header).is_some_and(|start| start.page_type == DICTIONARY_PAGE)
}

/// A header from the parquet crate, with checksums of the page's body and of itself.
pub fn seal_header(header: &[u8], body: &[u8]) -> Result<Vec<u8>> {
    let unexpected = || internal_datafusion_err!("a Parquet page has an unexpected header");
    let start = HeaderStart::of(header).filter(|start| start.body_bytes == body.len());
    let (first, rest) = header.split_at(start.ok_or_else(unexpected)?.end);
    let [next @ 0x20..=0xff, later @ .., STOP] = rest else { return Err(unexpected()) };

    let mut sealed = [first, &[NEXT_I32]].concat();
    let crc = crc32fast::hash(body) as i32;
    let mut zigzag = (crc << 1 ^ crc >> 31) as u32;
    while zigzag >= 0x80 {
        sealed.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    // The high half of a field's first byte is its id less that of the field before. The inserted
    // checksum field makes that distance one less.
    sealed.extend([zigzag as u8, next - 0x10]);
    sealed.extend(later);
    sealed.extend(EXTENSION);
    sealed.push(DIGITS as u8);
    sealed.extend(checksum(&sealed));
    sealed.push(STOP);
    Ok(sealed)
}

/// Whether the header matches its checksum. `page` is a header and its body, from a sealed file.
pub fn has_sound_header(page: &[u8]) -> bool {
    let parts = HeaderStart::of(page).and_then(|start| {
        let header = &page[..page.len().checked_sub(start.body_bytes)?];
        header.strip_suffix(&[STOP])?.split_last_chunk()
    });
    parts.is_some_and(|(covered, stored)| checksum(covered) == *stored)
}

/// Splits the end of a file into what precedes the footer, and the footer.
fn split_footer(tail: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, trailer) = tail.split_last_chunk::<TRAILER_BYTES>()?;
    let length = u32::from_le_bytes(*trailer.first_chunk()?) as usize;
    Some(rest.split_at(rest.len().checked_sub(length)?))
}

/// Adds checksums to `tail`, which is all that follows the last page: column indexes, offset
/// indexes from `offsets_start` on, and the footer. Each has its own checksum, since a read without
/// filters does not fetch the column indexes.
pub fn seal_tail(tail: &[u8], offsets_start: usize) -> Result<Vec<u8>> {
    let unexpected = || internal_datafusion_err!("a Parquet file has an unexpected footer");
    let (indexes, footer) = split_footer(tail).ok_or_else(unexpected)?;
    let (bounds, offsets) = indexes.split_at_checked(offsets_start).ok_or_else(unexpected)?;
    let mut footer = footer.strip_suffix(&[STOP]).ok_or_else(unexpected)?.to_vec();
    footer.extend(EXTENSION);
    footer.push((5 * DIGITS + SIGNATURE.len()) as u8);
    for index in [bounds, offsets] {
        footer.extend(digits(index.len().try_into().map_err(|_| unexpected())?));
        footer.extend(checksum(index));
    }
    footer.extend(checksum(&footer));
    footer.extend(SIGNATURE);
    footer.push(STOP);
    let length = u32::try_from(footer.len()).map_err(|_| unexpected())?;
    Ok([indexes, &footer, &length.to_le_bytes(), b"PAR1"].concat())
}

/// Verifies the footer and each index that lies wholly in `tail`, the last bytes of a file.
/// Returns whether the file is sealed, which is known once `tail` holds the footer.
pub fn verify_tail(tail: &[u8]) -> Result<bool> {
    let Some((mut before, footer)) = split_footer(tail) else { return Ok(false) };
    let signed = footer.strip_suffix(&[STOP]).and_then(|rest| rest.strip_suffix(SIGNATURE));
    let Some((covered, stored)) = signed.and_then(<[u8]>::split_last_chunk::<DIGITS>) else {
        return Ok(false);
    };
    if checksum(covered) != *stored {
        return Err(damaged("its footer"));
    }
    let (_, numbers) = covered.as_rchunks::<DIGITS>();
    for [length, stored] in numbers.as_rchunks::<2>().1.iter().rev().take(2) {
        let length = usize::from_str_radix(&String::from_utf8_lossy(length), 16);
        let length = length.map_err(|_| damaged("its footer"))?;
        let Some(start) = before.len().checked_sub(length) else { break };
        if checksum(&before[start..]) != *stored {
            return Err(damaged("its page index"));
        }
        before = &before[..start];
    }
    Ok(true)
}

const NAME_MARK: &str = "-crc";

/// How the name of a file with these bytes ends, if its format has no room for a checksum.
pub fn name_suffix(bytes: &[u8]) -> String {
    format!("{NAME_MARK}{:08x}", crc32fast::hash(bytes))
}

/// A name without such an end is another engine's, and passes.
pub fn check_against_name(name: &str, bytes: &[u8]) -> Result<()> {
    let is_ours = name.rsplit_once(NAME_MARK).is_some_and(|(_, sum)| sum.len() == 8);
    if is_ours && !name.ends_with(&name_suffix(bytes)) { Err(damaged("it")) } else { Ok(()) }
}

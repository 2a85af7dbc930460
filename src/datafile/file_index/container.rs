//! Several indexes behind one header, which gives the column, the type and the place of each.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use itertools::Itertools;

const MAGIC: i64 = 1_493_475_289_347_502;
const VERSION: i32 = 1;
/// The start of an index that has no content.
const ABSENT: i32 = -1;

/// Each index, by its column and its type.
pub type Parts = BTreeMap<(String, String), Bytes>;

pub fn ends_early(_: TryGetError) -> DataFusionError {
    exec_datafusion_err!("it ends too early")
}

pub fn take_bytes<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| exec_datafusion_err!("it ends too early"))
}

pub fn offset(bytes: usize) -> Result<i32> {
    i32::try_from(bytes).or_else(|_| {
        exec_err!(
            "the indexes of one file exceed 2 GB: lower 'target-file-size', or index fewer columns"
        )
    })
}

/// Java spells NUL and characters past U+FFFF in its own way, so such a name may not be found. Its
/// index is then not used.
fn take_name(input: &mut &[u8]) -> Result<String> {
    let length = input.try_get_u16().map_err(ends_early)?;
    Ok(String::from_utf8_lossy(take_bytes(input, length.into())?).into_owned())
}

fn is_spelt_alike(name: &str) -> bool {
    name.len() <= u16::MAX.into() && name.chars().all(|c| ('\u{1}'..='\u{ffff}').contains(&c))
}

fn put_name(output: &mut Vec<u8>, name: &str) {
    output.put_u16(name.len() as u16);
    output.put_slice(name.as_bytes());
}

pub fn decode(content: Bytes) -> Result<Parts> {
    let (input, mut parts) = (&mut &content[..], Parts::new());
    let number = |input: &mut &[u8]| input.try_get_i32().map_err(ends_early);
    if (input.try_get_i64().map_err(ends_early)?, number(input)?) != (MAGIC, VERSION) {
        return exec_err!("it does not begin as an index does");
    }
    let _header_length = number(input)?;
    for _ in 0..number(input)? {
        let column = take_name(input)?;
        for _ in 0..number(input)? {
            let (kind, start, length) = (take_name(input)?, number(input)?, number(input)?);
            if start != ABSENT {
                let rest = &mut content.get(start as usize..).unwrap_or_default();
                parts.insert(
                    (column.clone(), kind),
                    content.slice_ref(take_bytes(rest, length as usize)?),
                );
            }
        }
    }
    Ok(parts)
}

pub fn encode(parts: &Parts) -> Result<Vec<u8>> {
    let parts = parts.iter().filter(|((column, _), _)| is_spelt_alike(column)).collect_vec();
    let columns = parts.chunk_by(|a, b| a.0.0 == b.0.0).collect_vec();
    let header = |length: usize| {
        let (mut output, mut start) = (Vec::new(), length);
        output.put_i64(MAGIC);
        for number in [VERSION, offset(length)?, offset(columns.len())?] {
            output.put_i32(number);
        }
        for indexes in &columns {
            put_name(&mut output, &indexes[0].0.0);
            output.put_i32(offset(indexes.len())?);
            for ((_, kind), content) in *indexes {
                put_name(&mut output, kind);
                output.put_i32(offset(start)?);
                output.put_i32(offset(content.len())?);
                start += content.len();
            }
        }
        // The length of a part that Java reserves.
        output.put_i32(0);
        offset(start).map(|_| output)
    };
    let mut output = header(header(0)?.len())?;
    parts.iter().for_each(|(_, content)| output.put_slice(content));
    Ok(output)
}

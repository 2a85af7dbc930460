//! ORC pads a CHAR with spaces, which Java's reader removes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::common::{Result, exec_err};

use crate::format::cast::nested;
use crate::format::types::TypeKind;

pub fn unpad(array: &ArrayRef, kind: &TypeKind) -> Result<ArrayRef> {
    let same = array.data_type();
    if !has_char(kind) {
        return Ok(array.clone());
    }
    match (kind, array.as_string_opt::<i32>(), array.as_struct_opt()) {
        (_, Some(strings), _) => Ok(Arc::new(
            strings
                .iter()
                .map(|text| text.map(|text| text.trim_end_matches(' ')))
                .collect::<StringArray>(),
        )),
        (TypeKind::Row(fields), _, Some(row)) => nested::build_row(row, same, |index, _| {
            let (name, child) = (row.fields()[index].name(), row.column(index));
            match fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)) {
                Some(field) => unpad(child, &field.data_type.kind),
                None => Ok(child.clone()),
            }
        }),
        (TypeKind::Array(element), ..) => {
            nested::map_list(array, same, |values, _| unpad(values, &element.kind))
        }
        (TypeKind::Multiset(key), ..) => nested::map_entries(
            array,
            same,
            |keys, _| unpad(keys, &key.kind),
            |counts, _| Ok(counts.clone()),
        ),
        (TypeKind::Map(key, value), ..) => nested::map_entries(
            array,
            same,
            |keys, _| unpad(keys, &key.kind),
            |values, _| unpad(values, &value.kind),
        ),
        _ => exec_err!("found {same} where {kind} was expected"),
    }
}

fn has_char(kind: &TypeKind) -> bool {
    match kind {
        TypeKind::Array(element) | TypeKind::Multiset(element) => has_char(&element.kind),
        TypeKind::Map(key, value) => has_char(&key.kind) || has_char(&value.kind),
        TypeKind::Row(fields) => fields.iter().any(|field| has_char(&field.data_type.kind)),
        _ => matches!(kind, TypeKind::Char(_)),
    }
}

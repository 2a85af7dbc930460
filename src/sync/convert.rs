//! Gives a source's values the type of their target column, noting each that does not fit.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::Result;

use crate::format::cast::{is_widening, to_text};
use crate::format::fit::fit;
use crate::format::types::{DataField, TypeKind};
use crate::source::ColumnBuilder;
use crate::source::change::{Column, Unfit};
use crate::source::column::{repeated, row};

/// The result has the Arrow form of `field`, and may hold NULLs even if `field` may not.
pub fn convert(
    column: Column,
    from: &TypeKind,
    field: &DataField,
    zone: Option<Tz>,
) -> Result<Column> {
    let Column { values, mut unfit, unchanged } = column;
    let kind = &field.data_type.kind;
    let mut values = Converter { zone }.convert(&values, from, kind, &mut unfit)?;
    if values.data_type() != &field.data_type.to_arrow() {
        values = fit(&values, &field.to_nullable())?;
    }
    unfit.sort_by_key(|unfit| (unfit.row, unfit.is_adjusted));
    unfit.dedup_by_key(|unfit| unfit.row);
    Ok(Column { values, unfit, unchanged })
}

struct Converter {
    zone: Option<Tz>,
}

impl Converter {
    fn convert(
        &self,
        values: &ArrayRef,
        from: &TypeKind,
        to: &TypeKind,
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        use TypeKind::*;
        match (from, to) {
            _ if from == to => Ok(Arc::clone(values)),
            (Array(from), Array(to)) => {
                let list = values.as_list::<i32>();
                let elements =
                    self.children(list.values(), list.offsets(), &from.kind, &to.kind, unfit)?;
                Ok(repeated(list.offsets().clone(), vec![elements], list.nulls().cloned()))
            }
            (Map(from_key, from), Map(to_key, to)) => {
                let map = values.as_map();
                let keys =
                    self.children(map.keys(), map.offsets(), &from_key.kind, &to_key.kind, unfit)?;
                if keys.null_count() > 0 {
                    return datafusion::common::exec_err!(
                        "a map has a key that does not fit {}",
                        to_key.kind
                    );
                }
                let entries =
                    self.children(map.values(), map.offsets(), &from.kind, &to.kind, unfit)?;
                Ok(repeated(map.offsets().clone(), vec![keys, entries], map.nulls().cloned()))
            }
            (Row(from), Row(to)) => self.fields(values, from, to, unfit),
            // A finer unit has a smaller range, so timestamps take the checked way.
            (Timestamp(_) | TimestampLtz(_), _)
                if values.data_type() != &to.clone().nullable().to_arrow() =>
            {
                self.reparse(values, from, to, unfit)
            }
            _ if is_widening(from, to) => Ok(cast(values, &to.clone().nullable().to_arrow())?),
            _ => self.reparse(values, from, to, unfit),
        }
    }

    fn children(
        &self,
        children: &ArrayRef,
        offsets: &OffsetBuffer<i32>,
        from: &TypeKind,
        to: &TypeKind,
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        let mut inner = Vec::new();
        let children = self.convert(children, from, to, &mut inner)?;
        for child in inner {
            // A slice of a list still has the children of the other rows.
            let after = offsets.partition_point(|offset| *offset as usize <= child.row);
            if (1..offsets.len()).contains(&after) {
                unfit.push(Unfit { row: after - 1, ..child });
            }
        }
        Ok(children)
    }

    fn fields(
        &self,
        values: &ArrayRef,
        from: &[DataField],
        to: &[DataField],
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        let parent = values.as_struct();
        let mut children = Vec::with_capacity(to.len());
        for field in to {
            let child = match from
                .iter()
                .zip(parent.columns())
                .find(|(source, _)| source.name == field.name)
            {
                Some((source, child)) => {
                    self.convert(child, &source.data_type.kind, &field.data_type.kind, unfit)?
                }
                None => new_null_array(&field.data_type.to_nested_arrow(), parent.len()),
            };
            children.push((field.name.as_str(), child));
        }
        Ok(row(children.into_iter(), parent.nulls().cloned()))
    }

    /// Through text, where one parser knows what each type can hold.
    fn reparse(
        &self,
        values: &ArrayRef,
        from: &TypeKind,
        to: &TypeKind,
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(to, self.zone.filter(|_| from.is_string()));
        if from.is_binary() {
            for value in values.as_binary::<i32>() {
                match value {
                    Some(bytes) => builder.bytes(bytes),
                    None => builder.null(),
                }
            }
        } else {
            for value in cast(&to_text(values, from)?, &ArrowType::Utf8View)?.as_string_view() {
                match value {
                    Some(text) => builder.text(text),
                    None => builder.null(),
                }
            }
        }
        let column = builder.finish(values.len());
        unfit.extend(column.unfit);
        Ok(column.values)
    }
}

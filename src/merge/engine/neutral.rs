//! Values that leave a column's fold as it is.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Scalar, StructArray, make_array, new_null_array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use itertools::Itertools;

use crate::format::options::{AggregateFunction, TableConfig};
use crate::format::schema::TableSchema;
use crate::format::types::DataField;

/// Gives the marked `rows` of a column a value that adds nothing. A column that places or orders
/// rows stays as it is, and so does a NOT NULL one whose function has no such value.
pub fn neutralize(
    values: &ArrayRef,
    rows: &BooleanArray,
    field: &DataField,
    schema: &TableSchema,
    config: &TableConfig,
) -> Result<ArrayRef> {
    use AggregateFunction::*;
    if schema.places_rows(&field.name) || config.sequence_fields.contains(&field.id) {
        return Ok(values.clone());
    }
    let neutral = match config.aggregates.get(&field.id).map(|aggregate| aggregate.function) {
        _ if field.data_type.nullable => return Ok(nullif(values, rows)?),
        Some(Product) => ScalarValue::new_one(values.data_type())?.to_array()?,
        Some(
            Sum | ListAgg | Collect | MergeMap | MergeMapWithKeyTime | NestedUpdate
            | NestedPartialUpdate,
        ) => zero_of(values.data_type())?,
        _ => return Ok(values.clone()),
    };
    Ok(zip(rows, &Scalar::new(neutral), values)?)
}

/// One value that is zero or empty. DataFusion's own default cannot be made for a map.
pub fn zero_of(data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::List(_) | DataType::Map(..) => {
            make_array(new_null_array(data_type, 1).to_data().into_builder().nulls(None).build()?)
        }
        DataType::Struct(fields) => {
            let zeros = fields.iter().map(|field| zero_of(field.data_type())).try_collect()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), zeros, None, 1)?)
        }
        _ => ScalarValue::new_default(data_type)?.to_array()?,
    })
}
